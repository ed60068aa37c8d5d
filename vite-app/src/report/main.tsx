/** The page of `ep report`: the viewer's components, on data that is in the file. */
import { QueryClientProvider } from "@tanstack/react-query";
import { SunMoon } from "lucide-react";
import { Suspense } from "react";
import { createRoot } from "react-dom/client";
import { ApiError, answerWith, queryClient } from "../api/client";
import { IconButton, Segments } from "../components/Controls";
import { CLOSED } from "../components/Filters";
import { StandingsView } from "../components/Standings";
import { Loading } from "../components/States";
import { moment } from "../lib/format";
import { applyTheme, toggleTheme } from "../lib/theme";
import { useUrlState } from "../lib/url";
import { report, transcripts } from "./data";
import { Transcripts } from "./Transcripts";
import "../styles/index.css";

const TABS = [
  { value: "", label: "Figures" },
  { value: "transcripts", label: "Transcripts" },
];

function Report() {
  const [{ tab = "" }, update] = useUrlState();
  return (
    <>
      <title>{`${report.title} · Eval Protocol`}</title>
      <header className="topbar" style={{ gap: 14 }}>
        <h1 className="clip">{report.title}</h1>
        <Segments label="Part" value={tab} options={TABS} onChange={(next) => update({ tab: next, ...CLOSED })} />
        <span className="grow" />
        <span className="muted clip">Written by Eval Protocol, {moment(report.written_at)}</span>
        <IconButton icon={SunMoon} label="Switch between light and dark" onClick={toggleTheme} />
      </header>
      <main className="page">
        {tab ? (
          <Suspense fallback={<Loading />}>
            <Transcripts />
          </Suspense>
        ) : (
          <StandingsView found={report.standings} />
        )}
        <p className="muted">{report.notes.join(" ")}</p>
      </main>
    </>
  );
}

answerWith(async (url) => {
  const id = decodeURIComponent(url.replace("/api/rows/", ""));
  const detail = transcripts().find(({ summary }) => summary.rollout_id === id);
  if (!detail) throw new ApiError("This transcript is not in the file.", 404);
  return detail;
});
applyTheme();

createRoot(document.getElementById("root") as HTMLElement).render(
  <QueryClientProvider client={queryClient}>
    <Report />
  </QueryClientProvider>,
);
