import { QueryClientProvider } from "@tanstack/react-query";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import { queryClient } from "./api/client";
import { startLiveUpdates } from "./api/live";
import { applyTheme } from "./lib/theme";
import "./styles/index.css";

applyTheme();
startLiveUpdates();

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <QueryClientProvider client={queryClient}>
      <App />
    </QueryClientProvider>
  </StrictMode>,
);

// After the first screen and before the first transcript, which would otherwise show as plain text for a moment.
setTimeout(() => import("./transcript/Markdown").catch(() => undefined), 2000);
