/**
 * The page subscribes to the topics of the queries on screen, and asks again when the server says that one changed.
 * Its work therefore depends on what it shows, and not on how fast rows arrive.
 */
import type { Query } from "@tanstack/react-query";
import { useSyncExternalStore } from "react";
import { queryClient, type Topics } from "./client";
import { Pacer } from "./pacer";

export type Connection = "connecting" | "live" | "lost" | "silent" | "locked";

const RECONNECT_MS = 1000;
/** The server gives a sign of life every four seconds. */
const SILENCE_MS = 10_000;

const pacer = new Pacer();
const listeners = new Set<() => void>();
let connection: Connection = "connecting";
let socket: WebSocket | undefined;
let cursor: number | undefined;
let subscribed = "";
let subscribing = false;
let silence: ReturnType<typeof setTimeout> | undefined;

const activeQueries = () => queryClient.getQueryCache().findAll({ type: "active" });
const topicsOf = (query: Query) => (query.meta?.topics ?? []) as Topics;

function refresh(query: Query) {
  void pacer.request(query.queryHash, async () => {
    // A request that is under way may have been answered before the change.
    if (query.state.fetchStatus === "fetching") await query.promise?.catch(() => undefined);
    await queryClient.refetchQueries({ queryKey: query.queryKey, type: "active" });
  });
}

function subscribe() {
  subscribing = false;
  const topics = [...new Set(activeQueries().flatMap(topicsOf))].sort();
  if (cursor === undefined || socket?.readyState !== WebSocket.OPEN || topics.join() === subscribed) return;
  subscribed = topics.join();
  socket.send(JSON.stringify({ type: "subscribe", topics, cursor }));
}

function setConnection(next: Connection) {
  connection = next;
  for (const listener of listeners) listener();
}

function expectWord() {
  clearTimeout(silence);
  silence = setTimeout(setConnection, SILENCE_MS, "silent");
}

function receive(event: MessageEvent<string>) {
  const message: { type: "ready" | "changed" | "alive"; cursor: number; topics?: Topics } = JSON.parse(event.data);
  expectWord();
  if (connection === "silent") setConnection("live");
  if (message.type === "alive") return;
  cursor = message.cursor;
  if (message.type === "ready") {
    subscribe();
    setConnection("live");
  }
  for (const query of activeQueries()) {
    if (message.type === "ready" || topicsOf(query).some((topic) => message.topics?.includes(topic))) refresh(query);
  }
}

function connect() {
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws?watch=true`);
  socket.onmessage = receive;
  expectWord();
  socket.onclose = async () => {
    cursor = undefined;
    subscribed = "";
    expectWord();
    // A browser does not say why a socket was refused.
    const status = await fetch("/api/status").catch(() => undefined);
    setConnection(status?.status === 401 ? "locked" : "lost");
    setTimeout(connect, RECONNECT_MS);
  };
}

export function startLiveUpdates() {
  queryClient.getQueryCache().subscribe(({ type }) => {
    if (subscribing || !type.startsWith("observer")) return;
    subscribing = true;
    // Before any further message, so that the cursor is no newer than what the new queries read.
    queueMicrotask(subscribe);
  });
  connect();
}

function listen(listener: () => void) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

export const useConnection = () => useSyncExternalStore(listen, () => connection);
