import react from "@vitejs/plugin-react";
import { build, type Plugin } from "vite";
import { defineConfig } from "vitest/config";

const SERVER = "http://127.0.0.1:8000";

/** KaTeX ships each font in three formats, and every browser that runs this page reads woff2. */
const onlyWoff2: Plugin = {
  name: "only-woff2",
  enforce: "pre",
  transform: (code, id) =>
    id.includes("katex") && id.endsWith(".css")
      ? code.replace(/,\s*url\([^)]+\.(woff|ttf)\) format\("\w+"\)/g, "")
      : null,
};

/** The page of `ep report`, as one script and one style sheet with the fonts inside, beside the viewer's build. */
function withReport(): Plugin {
  let outDir = "";
  return {
    name: "with-report",
    apply: "build",
    configResolved(config) {
      outDir = config.build.outDir;
    },
    async closeBundle() {
      await build({
        configFile: false,
        mode: "report",
        logLevel: "warn",
        plugins: [react(), onlyWoff2],
        build: {
          outDir: `${outDir}/report`,
          emptyOutDir: true,
          assetsInlineLimit: () => true,
          cssCodeSplit: false,
          modulePreload: false,
          chunkSizeWarningLimit: 2000,
          rolldownOptions: {
            input: "src/report/main.tsx",
            output: { codeSplitting: false, entryFileNames: "report.js", assetFileNames: "report[extname]" },
          },
        },
      });
    },
  };
}

export default defineConfig({
  plugins: [react(), onlyWoff2, withReport()],
  build: {
    outDir: "../eval_protocol/server/static",
    emptyOutDir: true,
    // The Content-Security-Policy allows no font from a data: address.
    assetsInlineLimit: 0,
    license: { fileName: "licenses.md" },
    reportCompressedSize: false,
  },
  server: {
    host: "127.0.0.1",
    proxy: { "/api": { target: SERVER }, "/ws": { target: SERVER, ws: true } },
  },
  test: { include: ["src/**/*.test.{ts,tsx}"], testTimeout: 300_000, isolate: false, pool: "threads" },
});
