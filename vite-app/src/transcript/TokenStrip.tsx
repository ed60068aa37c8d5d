import { type CSSProperties, memo } from "react";
import { useApi } from "../api/client";
import type { Token, Tokens } from "../api/types";
import { Facts } from "../components/Controls";
import { Loaded, Notice } from "../components/States";
import { count, mean, percent } from "../lib/format";
import { surprise } from "../lib/transcript";

function describe({ id, sampled, logprob }: Token): string {
  if (!sampled) return `id ${id} · context, masked out of the loss`;
  if (logprob === null) return `id ${id} · sampled`;
  return `id ${id} · logprob ${mean(logprob)} · probability ${percent(Math.exp(logprob))}`;
}

interface SampleProps {
  tokens: Token[];
  label: string | undefined;
}

const Sample = memo(function Sample({ tokens, label }: SampleProps) {
  const sampled = tokens.filter((token) => token.sampled);
  const logprobs = sampled.flatMap((token) => (token.logprob === null ? [] : [Number(token.logprob)]));
  return (
    <section className="stack">
      <Facts
        facts={[
          ["Sample", label],
          ["Tokens", count(tokens.length)],
          ["Sampled", count(sampled.length)],
          ["Mean logprob", logprobs.length > 0 && mean(logprobs.reduce((a, b) => a + b) / logprobs.length)],
        ]}
      />
      <div className="tokens">
        {tokens.map((token, index) => (
          <span
            key={index}
            className={token.sampled ? "token sampled" : "token"}
            title={describe(token)}
            style={token.sampled ? ({ "--surprise": surprise(token.logprob) } as CSSProperties) : undefined}
          >
            {token.text === null ? `${token.id} ` : token.text.replaceAll("\n", "↵\n") || "·"}
          </span>
        ))}
      </div>
    </section>
  );
});

/** The sequences of a rollout, as they were sampled. */
export function TokenStrip({ id }: { id: string }) {
  const query = useApi<Tokens>([`row:${id}`], `tokens/${encodeURIComponent(id)}`);
  return (
    <Loaded query={query}>
      {({ samples, note, masked, in_loss: inLoss }) => (
        <>
          {note && <Notice>{note}</Notice>}
          {masked && <Notice>None of its tokens was trained on. {masked}</Notice>}
          <Facts
            facts={[
              ["Samples", samples.length > 1 && count(samples.length)],
              ["Sampled in all", samples.length > 1 && count(samples.flat().filter((token) => token.sampled).length)],
              ["In the loss", inLoss != null && count(inLoss)],
            ]}
          />
          {samples.length > 0 && (
            <div className="inline wrap muted">
              <span className="tokens">
                <span className="token">context</span> <span className="token sampled">sampled</span>
              </span>
              <span className="grow" />
              likely <span className="ramp" /> under 1%
            </div>
          )}
          {samples.map((tokens, index) => (
            <Sample
              key={index}
              tokens={tokens}
              label={samples.length > 1 ? `${index + 1} of ${samples.length}` : undefined}
            />
          ))}
        </>
      )}
    </Loaded>
  );
}
