import type { UseQueryResult } from "@tanstack/react-query";
import { CircleAlert, type LucideIcon, SearchX, TriangleAlert, Unplug } from "lucide-react";
import { Component, type ReactNode } from "react";
import { ApiError } from "../api/client";

export function Empty({ icon: Icon, title, children }: { icon: LucideIcon; title: string; children?: ReactNode }) {
  return (
    <div className="state">
      <Icon />
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Loading() {
  return (
    <div className="loading" role="status" aria-label="Loading">
      {[0, 1, 2, 3, 4].map((line) => (
        <span key={line} className="bone" />
      ))}
    </div>
  );
}

export function Failure({ error }: { error: Error }) {
  if (!(error instanceof ApiError)) {
    return (
      <Empty icon={Unplug} title="The server does not answer">
        <p>This will load as soon as it is back.</p>
      </Empty>
    );
  }
  const missing = error.status === 404;
  return (
    <Empty icon={missing ? SearchX : CircleAlert} title={missing ? "Not found" : "This cannot be shown"}>
      <p role="alert">{error.message}</p>
    </Empty>
  );
}

/** What a query gave. While the server is away, the last answer stays on screen. */
export function Loaded<T>({ query, children }: { query: UseQueryResult<T>; children: (data: T) => ReactNode }) {
  if (query.error && (query.data === undefined || query.error instanceof ApiError))
    return <Failure error={query.error} />;
  return query.data === undefined ? <Loading /> : children(query.data);
}

export function Notice({ failure = false, children }: { failure?: boolean; children: ReactNode }) {
  return (
    <div className={failure ? "notice failure" : "notice"} role="status">
      {failure ? <CircleAlert /> : <TriangleAlert />}
      <div>{children}</div>
    </div>
  );
}

/** Keeps a fault in drawing one part from blanking the whole page. */
export class Boundary extends Component<{ fallback: ReactNode; children: ReactNode }, { failed: boolean }> {
  state = { failed: false };

  static getDerivedStateFromError() {
    return { failed: true };
  }

  render() {
    return this.state.failed ? this.props.fallback : this.props.children;
  }
}
