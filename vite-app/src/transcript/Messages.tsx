import { Bot, ChevronRight, CornerDownRight, Gamepad2, type LucideIcon, Settings2, User, Wrench } from "lucide-react";
import { lazy, type ReactNode, Suspense, useState } from "react";
import type { Message, Call as ModelCall } from "../api/types";
import { Boundary } from "../components/States";
import { asText, dollars, duration, plural, score, signed } from "../lib/format";
import {
  briefJson,
  fieldsOf,
  otherFields,
  prettyJson,
  readPart,
  splitReasoning,
  type Turn,
  toTurns,
} from "../lib/transcript";
import { Picture } from "./Picture";

const Markdown = lazy(() => import("./Markdown"));

/** Parsing Markdown can take quadratic time, and a model that loops writes just such text. */
const LONGEST_MARKDOWN = 20_000;
const LONG_SYSTEM_PROMPT = 600;
const ICONS = new Map<string, LucideIcon>([
  ["assistant", Bot],
  ["user", User],
  ["tool", Wrench],
]);

type Style = "markdown" | "verbatim" | "code" | "exact code";

function Text({ text, style }: { text: string; style: Style }) {
  if (!text) return null;
  if (style === "code") return <pre>{prettyJson(text)}</pre>;
  if (style === "exact code") return <pre>{text}</pre>;
  const verbatim = <div className="prose verbatim">{text}</div>;
  if (style === "verbatim" || text.length > LONGEST_MARKDOWN) return verbatim;
  return (
    <Boundary fallback={verbatim}>
      <Suspense fallback={verbatim}>
        <Markdown text={text} />
      </Suspense>
    </Boundary>
  );
}

function Content({ content, style }: { content: Message["content"]; style: Style }) {
  if (!Array.isArray(content)) return <Text text={content ?? ""} style={style} />;
  return content.map((part, index) => <Part key={index} value={part} style={style} />);
}

function Part({ value, style }: { value: unknown; style: Style }) {
  const part = readPart(value);
  switch (part.kind) {
    case "text":
      return <Text text={part.text} style={style} />;
    case "thinking":
      return <Reasoning text={part.text} style={style} />;
    case "image":
      return <Picture url={asText(part.url ?? "")} />;
    case "other":
      return (
        <Fold label={part.name}>
          <pre>{briefJson(part.value)}</pre>
        </Fold>
      );
  }
}

function Reasoning({ text, style }: { text: string; style: Style }) {
  return (
    <Fold label={`Reasoning · ${plural(text.split(/\s+/).length, "word")}`}>
      <Text text={text} style={style} />
    </Fold>
  );
}

export function Fold({ label, aside = false, children }: { label: string; aside?: boolean; children: ReactNode }) {
  const [open, setOpen] = useState(false);
  return (
    <details className={aside ? "fold aside" : "fold"} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <ChevronRight />
        <span className="clip">{label}</span>
      </summary>
      {open && <div>{children}</div>}
    </details>
  );
}

interface Showing {
  plain: boolean;
  /** The row is still running, and this is its last turn. */
  waiting?: boolean;
}

function Reward({ value }: { value: unknown }) {
  if (typeof value !== "number") return null;
  return (
    <span className={`badge num ${value > 0 ? "accent" : value < 0 ? "bad" : "muted"}`}>
      reward {signed(value, score)}
    </span>
  );
}

function Call({ call, result, reward, plain, waiting }: Turn["calls"][number] & Showing & { reward: unknown }) {
  return (
    <div className="call">
      <div>
        <h4 className="mono">
          <Wrench />
          {call.function.name}
          {plain && <span className="faint clip">{call.id}</span>}
          <Reward value={reward} />
        </h4>
        <Text text={call.function.arguments} style={plain ? "exact code" : "code"} />
      </div>
      {!plain && (
        <div>
          <h4 className="muted">
            <CornerDownRight />
            {result ? "Result" : waiting ? "Waiting for the result" : "No result"}
          </h4>
          {result && <Content content={result.content} style="code" />}
        </div>
      )}
    </div>
  );
}

function CallMarks({ call }: { call: ModelCall }) {
  const cost = call.cost?.total_cost_dollar;
  const time = call.cached ? "cached" : call.duration_seconds != null && duration(call.duration_seconds);
  return <span className="faint num">{[time, cost != null && dollars(cost)].filter(Boolean).join(" · ")}</span>;
}

/** An episode's last observation gets no message, since the model never saw it. */
function LastReply({ observation }: { observation: unknown }) {
  return (
    <article className="turn">
      <Gamepad2 />
      <header>
        <h3>Environment</h3>
        <span className="faint">its last reply, which the model did not see</span>
      </header>
      <div className="stack">
        <pre>{asText(observation)}</pre>
      </div>
    </article>
  );
}

function StepMarks({ step }: { step: NonNullable<Message["control_plane_step"]> }) {
  return (
    <>
      {typeof step.step === "number" && <span className="faint">step {step.step}</span>}
      <Reward value={step.reward} />
      {step.terminated === true && <span className="badge muted">episode ended</span>}
    </>
  );
}

function TurnView({ turn, made, plain, waiting }: { turn: Turn; made?: ModelCall } & Showing) {
  const { message, observed, calls } = turn;
  const { role, control_plane_step: step } = message;
  const Icon = observed ? Gamepad2 : (ICONS.get(role) ?? Settings2);
  // Boards and trees line up only in a fixed-width font.
  const style = role === "tool" || observed ? (plain ? "exact code" : "code") : plain ? "verbatim" : "markdown";
  const inline =
    role === "assistant" && !plain && typeof message.content === "string" ? splitReasoning(message.content) : null;
  const content = inline ? inline.answer : message.content;
  const reasoning = [message.reasoning_content, inline?.reasoning].filter(Boolean).join("\n\n");
  const body = <Content content={content} style={style} />;
  const info = fieldsOf(step?.info);
  const others = otherFields(message);
  const long = !plain && role === "system" && typeof content === "string" && content.length > LONG_SYSTEM_PROMPT;
  return (
    <article className={`turn ${role === "assistant" || role === "system" ? role : ""}`}>
      <Icon />
      <header>
        <h3>{role.charAt(0).toUpperCase() + role.slice(1)}</h3>
        {observed && <span className="faint">from the environment</span>}
        {message.name && <span className="faint clip">{message.name}</span>}
        {message.tool_call_id && <span className="faint clip">{message.tool_call_id}</span>}
        {step && <StepMarks step={step} />}
        {message.weight === 0 && <span className="faint">not trained on</span>}
        {made && <CallMarks call={made} />}
      </header>
      <div className="stack">
        {reasoning && <Reasoning text={reasoning} style={style} />}
        {long ? <Fold label={content.slice(0, 200)}>{body}</Fold> : body}
        {!content?.length && calls.length === 0 && <span className="faint">No text</span>}
        {calls.map((call, index) => (
          <Call
            key={index}
            {...call}
            reward={Array.isArray(info.call_rewards) && info.call_rewards[index]}
            plain={plain}
            waiting={waiting}
          />
        ))}
        {typeof info.env_error === "string" && <span className="bad">The environment raised: {info.env_error}</span>}
        {Object.keys(others).length > 0 && (
          <Fold label={`Other fields · ${Object.keys(others).join(", ")}`} aside>
            <pre>{briefJson(others)}</pre>
          </Fold>
        )}
        {step && (step.action ?? step.observation ?? step.info) != null && (
          <Fold label="Action and observation" aside>
            <pre>{asText({ action: step.action, observation: step.observation, info: step.info ?? undefined })}</pre>
          </Fold>
        )}
      </div>
    </article>
  );
}

interface MessagesProps extends Showing {
  messages: Message[];
  calls?: Map<Message | undefined, ModelCall | undefined>;
}

export function Messages({ messages, calls, plain, waiting = false }: MessagesProps) {
  const turns = toTurns(messages, plain);
  const unseen = messages.at(-1)?.control_plane_step?.observation;
  return (
    <>
      {turns.map((turn, index) => (
        <TurnView
          key={index}
          turn={turn}
          made={calls?.get(turn.message)}
          plain={plain}
          waiting={waiting && index === turns.length - 1}
        />
      ))}
      {unseen != null && <LastReply observation={unseen} />}
    </>
  );
}
