import { Table2 } from "lucide-react";
import { Link } from "wouter";
import { RowBrowser } from "../components/RowBrowser";
import { Title } from "../components/Shell";
import { selectionOf } from "../lib/filters";
import { useUrlState, withParams } from "../lib/url";

export function TableView() {
  const [url] = useUrlState();
  return (
    <main className="page">
      <Title text="Table" />
      <header className="page-head">
        <div className="grow">
          <h1>Table</h1>
          <div className="meta">The rows of every run, newest first.</div>
        </div>
        <Link href={withParams("/pivot", selectionOf(url))} className="button">
          <Table2 />
          Pivot
        </Link>
      </header>
      <RowBrowser />
    </main>
  );
}
