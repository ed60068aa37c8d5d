import { CircleAlert, SearchX } from "lucide-react";
import { Link, Route, Switch } from "wouter";
import { usePathname } from "wouter/use-browser-location";
import { Shell } from "./components/Shell";
import { Boundary, Empty } from "./components/States";
import { ChooseView } from "./views/ChooseView";
import { CompareView } from "./views/CompareView";
import { PivotView } from "./views/PivotView";
import { RowView } from "./views/RowView";
import { RunsView } from "./views/RunsView";
import { RunView } from "./views/RunView";
import { TableView } from "./views/TableView";

const broken = (
  <Empty icon={CircleAlert} title="This view could not be drawn">
    <p>Reload the page. If that does not help, the browser's console has the cause.</p>
  </Empty>
);

export function App() {
  const path = usePathname();
  // The router decodes only some characters of a parameter, and an id may hold any.
  const [first = "", second] = path
    .split("/")
    .slice(2)
    .map((part) => new URLSearchParams(`id=${part}`).get("id") ?? "");
  return (
    <Shell>
      <Boundary key={path} fallback={broken}>
        <Switch>
          <Route path="/" component={RunsView} />
          <Route path="/runs/:id">
            <RunView id={first} />
          </Route>
          <Route path="/rows/:id">
            <RowView id={first} />
          </Route>
          <Route path="/compare/:a?/:b?">
            <CompareView a={first || undefined} b={second} />
          </Route>
          <Route path="/choose" component={ChooseView} />
          <Route path="/table" component={TableView} />
          <Route path="/pivot" component={PivotView} />
          <Route>
            <Empty icon={SearchX} title="There is no such page">
              <Link href="/" className="link">
                See all runs
              </Link>
            </Empty>
          </Route>
        </Switch>
      </Boundary>
    </Shell>
  );
}
