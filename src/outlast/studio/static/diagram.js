// Draws the graph in an element's data-graph, which dagre lays out.

const HEIGHT = 48, LETTER = 7.6, LONGEST = 28;
const drawn = new WeakMap();

const short = (text) => (text.length > LONGEST ? `${text.slice(0, LONGEST - 1)}…` : text);

function svg(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

function laidOut({ nodes, edges }, rankdir) {
  const graph = new dagre.graphlib.Graph().setGraph({ rankdir, ranksep: 28, nodesep: 28, edgesep: 24, marginx: 8, marginy: 8 });
  for (const node of nodes) {
    const letters = Math.max(short(node.title).length * 1.15, short(node.caption).length * 0.85, 10);
    graph.setNode(node.id, { ...node, width: letters * LETTER + 24, height: HEIGHT });
  }
  for (const edge of edges) {
    graph.setEdge(edge.source, edge.target, { ...edge, width: short(edge.label).length * 6.6 + 6, height: 16, labelpos: "c" });
  }
  dagre.layout(graph);
  return graph;
}

function route({ points, x, y, label, is_visited }) {
  const at = (point) => `${point.x} ${point.y}`;
  const between = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
  const bends = points.slice(1, -1).map((point, n) => `L${at(between(points[n], point))} Q${at(point)} ${at(between(point, points[n + 2]))}`);
  const d = `M${at(points[0])} ${bends.join(" ")} L${at(points.at(-1))}`;
  const path = svg("path", { d, "marker-end": "url(#arrow)" });
  return svg("g", { class: is_visited ? "route visited" : "route" }, path, svg("text", { x, y: y + 4 }, short(label)));
}

function box({ x, y, width, title, caption, tone, is_end, is_visited }) {
  const shape = svg("rect", { x: x - width / 2, y: y - HEIGHT / 2, width, height: HEIGHT, rx: is_end ? HEIGHT / 2 : 7 });
  const texts = [svg("text", { x, y: y - 3, class: "title" }, short(title)), svg("text", { x, y: y + 14 }, short(caption))];
  return svg("g", { class: `node ${tone ? `here ${tone}` : is_visited ? "visited" : ""}` }, shape, ...texts);
}

function draw() {
  for (const figure of document.querySelectorAll("[data-graph]")) {
    const canvas = figure.querySelector(".canvas"), key = `${canvas.clientWidth} ${figure.dataset.graph}`;
    if (drawn.get(canvas) === key) continue;
    drawn.set(canvas, key);
    const data = JSON.parse(figure.dataset.graph), across = laidOut(data, "LR");
    const graph = across.graph().width * 0.8 <= canvas.clientWidth ? across : laidOut(data, "TB");
    const { width, height } = graph.graph();
    const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 9, markerHeight: 9, markerUnits: "userSpaceOnUse", orient: "auto" };
    const parts = [...graph.edges().map((edge) => route(graph.edge(edge))), ...graph.nodes().map((id) => box(graph.node(id)))];
    const marker = svg("marker", arrow, svg("path", { d: "M0 0 8 4 0 8z" }));
    canvas.replaceChildren(svg("svg", { viewBox: `0 0 ${width} ${height}`, width, "aria-hidden": true }, marker, ...parts));
  }
}

document.addEventListener("patched", draw);
addEventListener("resize", draw);
draw();
