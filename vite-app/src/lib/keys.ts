import { useEffect, useEffectEvent } from "react";

/** Whether a key press belongs to the control that has the focus. */
function isTaken(event: KeyboardEvent): boolean {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return true;
  const within = (selector: string) => event.target instanceof Element && event.target.closest(selector) !== null;
  if (within("input:not([type=checkbox], [type=range]), select, textarea, dialog, .menu[open]")) return true;
  if (event.key.startsWith("Arrow") && within("[type=range]")) return true;
  return [" ", "Enter"].includes(event.key) && within("a, button, summary, input");
}

/** Shortcuts, by `KeyboardEvent.key`, for as long as the component is shown. */
export function useKeys(handlers: Record<string, (() => void) | undefined>) {
  const handle = useEffectEvent((event: KeyboardEvent) => {
    const handler = handlers[event.key];
    if (!handler || isTaken(event)) return;
    event.preventDefault();
    // A button that was clicked earlier would otherwise take the Enter that is meant for the list.
    if (event.target instanceof HTMLElement && event.target.matches("a, button, input")) event.target.blur();
    handler();
  });
  useEffect(() => {
    addEventListener("keydown", handle);
    return () => removeEventListener("keydown", handle);
  }, []);
}
