const KEY = "theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? "system";
}

/** Choosing what the system has anyway goes back to following it. */
export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(KEY) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  applyTheme();
}
