import { ApiError, apiQuery } from "../api/client";
import type { components } from "../api/schema";

type Schemas = components["schemas"];

export type Report = Schemas["AgreementReport"];
export type BlindRow = Schemas["BlindRow"];
export type Draw = Schemas["Draw"];
export type LabelCounts = Schemas["LabelCounts"];
export type LabelState = Schemas["LabelState"];

const labelPath = (id: string) => `labels/${encodeURIComponent(id)}`;

export const labelQuery = (id: string) => apiQuery<LabelState>([`row:${id}`], labelPath(id));

export async function putLabel(id: string, change: Schemas["LabelChange"]): Promise<LabelState> {
  const response = await fetch(`/api/${labelPath(id)}`, {
    method: "PUT",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(change),
    // It arrives even when the tab is closed straight after the key.
    keepalive: true,
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw new ApiError(body?.detail ?? `The server answered ${response.status}.`, response.status);
}
