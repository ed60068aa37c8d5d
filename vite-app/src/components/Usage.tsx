import type { Summary } from "../api/types";
import { totalOf } from "../lib/calls";
import { count, dollars } from "../lib/format";

/** Calls, tokens and cost, by role. */
export function Usage({ roles }: { roles: NonNullable<Summary["usage_by_role"]> }) {
  const all = Object.values(roles);
  const total = {
    calls: totalOf(all.map((usage) => usage.calls)),
    total_tokens: totalOf(all.map((usage) => usage.total_tokens)),
    cost_dollars: totalOf(all.map((usage) => usage.cost_dollars)),
  };
  const lines = [...Object.entries(roles), ...(all.length > 1 ? [["Total", total] as const] : [])];
  return (
    <table className="plain figures tight" aria-label="Usage by role">
      <thead>
        <tr>
          {["Role", "Calls", "Tokens", "Cost"].map((title) => (
            <th key={title} scope="col">
              {title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {lines.map(([role, usage], index) => (
          <tr key={index}>
            <th scope="row">{role}</th>
            <td>{count(usage.calls)}</td>
            <td>{count(usage.total_tokens)}</td>
            <td>{usage.cost_dollars == null ? "unknown" : dollars(usage.cost_dollars)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
