import { CircleAlert, SearchX } from "lucide-react";
import { Link, Route, Switch, useLocation } from "wouter";
import { Shell } from "./components/Shell";
import { Boundary, Empty } from "./components/States";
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

/** The router decodes a path but for its reserved characters, which an id may hold too. */
const decode = (part: string) => part.replace(/%(2[346BCF]|3[ABDF]|40)/gi, decodeURIComponent);

export function App() {
  const [path] = useLocation();
  return (
    <Shell>
      <Boundary key={path} fallback={broken}>
        <Switch>
          <Route path="/" component={RunsView} />
          <Route path="/runs/:id">{({ id }) => <RunView id={decode(id)} />}</Route>
          <Route path="/rows/:id">{({ id }) => <RowView id={decode(id)} />}</Route>
          <Route path="/compare/:a?/:b?">{({ a, b }) => <CompareView a={a && decode(a)} b={b && decode(b)} />}</Route>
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
