/** The `filterConfig` of an address: groups that must all hold, each joining its filters with AND or OR. */

export interface Filter {
  field: string;
  operator: string;
  value?: unknown;
  value2?: unknown;
  type?: string;
}

export interface FilterGroup {
  logic: "AND" | "OR";
  filters: Filter[];
}

/** The parts of an address that choose rows. */
export const SELECTORS = ["q", "show", "cause", "min_score", "max_score", "filterConfig"];

export const selectionOf = (url: Record<string, string | undefined>) =>
  Object.fromEntries(SELECTORS.map((name) => [name, url[name]]));

export const OPERATORS: Record<string, string> = {
  "==": "is",
  "!=": "is not",
  ">": ">",
  ">=": "≥",
  "<": "<",
  "<=": "≤",
  contains: "contains",
  "!contains": "does not contain",
};

const isGroup = (group: FilterGroup | null) =>
  Array.isArray(group?.filters) && group.filters.every((filter) => typeof filter?.field === "string");

/** Text that cannot be read gives no groups here; the server is still sent it, and says what is wrong. */
export function parseFilters(text: string | undefined): FilterGroup[] {
  try {
    const groups = JSON.parse(text ?? "[]");
    return Array.isArray(groups) && groups.every(isGroup) ? groups.filter((group) => group.filters.length) : [];
  } catch {
    return [];
  }
}

export const writeFilters = (groups: FilterGroup[]) => (groups.length ? JSON.stringify(groups) : undefined);

export const addFilters = (text: string | undefined, filters: Filter[]) =>
  writeFilters([...parseFilters(text), ...filters.map((filter): FilterGroup => ({ logic: "AND", filters: [filter] }))]);

/** The server takes a field in this spelling too. */
export const fieldLabel = (field: string) =>
  field
    .replace(/^\$\.(?=(input|execution|eval)_metadata|evaluation_result|rollout_status|messages|ground_truth)/, "")
    .replace(/^input_metadata\.(?=dataset_info|completion_params|session_data|row_id)/, "")
    .replace(/^execution_metadata\.(?=\w+_id$|\w+_seconds$|finish_reason$|(usage|cost_metrics|extra)\.)/, "");

function describeFilter({ field, operator, value, value2 }: Filter): string {
  const show = (item: unknown) => (typeof item === "string" && item ? item : (JSON.stringify(item) ?? "null"));
  if (operator === "===") return `${fieldLabel(field)} is exactly ${JSON.stringify(value ?? null)}`;
  const limits = operator === "between" ? `${show(value)} and ${show(value2)}` : show(value);
  return `${fieldLabel(field)} ${OPERATORS[operator] ?? operator} ${limits}`;
}

export const describeGroup = (group: FilterGroup) =>
  group.filters.map(describeFilter).join(group.logic === "OR" ? " or " : " and ");
