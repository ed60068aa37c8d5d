import type { components } from "./schema";

type Schemas = components["schemas"];

export type Bin = Schemas["Bin"];
export type Breakdown = Schemas["Breakdown"];
/** Fields at their default are left out. */
export type Call = Partial<Schemas["CallDelta"]> & Pick<Schemas["CallDelta"], "reply">;
export type Cell = Schemas["Cell"];
export type Comparison = Schemas["Comparison"];
export type Conduct = Schemas["Conduct"];
export type Count = Schemas["Count"];
export type EvalName = Schemas["EvalName"];
export type Experiment = Schemas["Experiment"] & { experiment_id: string; created_at: string };
export type Group = Schemas["Group"];
export type Message = Schemas["Message"];
export type Pair = Schemas["Pair"];
export type Pivot = Schemas["Pivot"];
export type Progress = Schemas["Progress"];
export type RowDetail = Schemas["RowDetail"];
export type RowSummary = Schemas["RowSummary"];
export type ServerStatus = Schemas["ServerStatus"];
export type Step = Schemas["Step"];
export type Summary = Schemas["Summary"];
export type Token = Schemas["Token"];
export type Tokens = Schemas["Tokens"];
export type ToolCall = Schemas["ToolCall"];
export type RowText = Schemas["RowText"];
export type Slice = Schemas["Slice"];
export type Standing = Schemas["Standing"];
export type Standings = Schemas["Standings"];
