import { ChevronDown, ChevronUp, X } from "lucide-react";
import type { ReactNode } from "react";
import { useKeys } from "../lib/keys";
import { IconButton } from "./Controls";

interface DrawerProps {
  title: ReactNode;
  tools?: ReactNode;
  wide?: boolean;
  onMove: (by: 1 | -1) => void;
  onClose: () => void;
  children: ReactNode;
}

/** A reader beside a list, which stays in view and keeps its place. */
export function Drawer({ title, tools, wide = false, onMove, onClose, children }: DrawerProps) {
  useKeys({ Escape: onClose });
  return (
    <aside className={wide ? "drawer wide" : "drawer"} aria-label="Transcript">
      <div className="toolbar">
        <h2 className="grow clip">{title}</h2>
        {tools}
        <span className="inline" style={{ gap: 0 }}>
          <IconButton icon={ChevronUp} label="Previous (k)" onClick={() => onMove(-1)} />
          <IconButton icon={ChevronDown} label="Next (j)" onClick={() => onMove(1)} />
          <IconButton icon={X} label="Close (Esc)" onClick={onClose} />
        </span>
      </div>
      {children}
    </aside>
  );
}
