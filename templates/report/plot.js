// Axes, for plots of points and lines.

const PLOT = {
  width: 1200,
  left: 70,
  right: 24,
  top: 14,
  bottom: 46
};

function linearTicks(low, high, finest) {
  const rough = (high - low) / 8;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(finest, decade * [1, 2, 5, 10].find((factor) => decade * factor >= rough));
  const first = Math.ceil(low / step);
  return Array.from({length: Math.floor(high / step) - first + 1}, (_, i) => (first + i) * step);
}

function logarithmicTicks(low, high) {
  const factors = high / low > 1e4 ? [1] : [1, 2, 5];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; ++power) {
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// Covers the values, with a margin. `share` is how far along the axis a value lies.
function axis(title, values, {logarithmic = false, whole = false} = {}) {
  const [warp, unwarp] = logarithmic ? [Math.log, Math.exp] : [Number, Number];
  const [first, last] = [warp(least(values)), warp(most(values))];
  const margin = 0.04 * (last - first) || 0.1 * Math.abs(first) || 1;
  const [from, to] = [first - margin, last + margin];
  const [low, high] = [unwarp(from), unwarp(to)];
  const ticks = logarithmic ? logarithmicTicks(low, high) : linearTicks(low, high, whole ? 1 : 0);
  return {title, low, high, ticks, share: (value) => (warp(value) - from) / (to - from)};
}

function plot(across, up, height) {
  const [right, bottom] = [PLOT.width - PLOT.right, height - PLOT.bottom];
  const x = (value) => PLOT.left + across.share(value) * (right - PLOT.left);
  const y = (value) => bottom - up.share(value) * (bottom - PLOT.top);
  const root =
      svg("svg", {viewBox: `0 0 ${PLOT.width} ${height}`, "aria-label": `${up.title} against ${across.title}`});
  const label = (text, place, anchor) => root.append(svg("text", {...place, "text-anchor": anchor}, text));
  for (const tick of across.ticks) {
    root.append(svg("line", {class: "grid", x1: x(tick), x2: x(tick), y1: PLOT.top, y2: bottom}));
    label(figure(tick), {x: x(tick), y: bottom + 18}, "middle");
  }
  for (const tick of up.ticks) {
    root.append(svg("line", {class: "grid", x1: PLOT.left, x2: right, y1: y(tick), y2: y(tick)}));
    label(figure(tick), {x: PLOT.left - 8, y: y(tick) + 4}, "end");
  }
  label(across.title, {x: (PLOT.left + right) / 2, y: height - 6}, "middle");
  label(up.title, {transform: `translate(14 ${bottom / 2}) rotate(-90)`}, "middle");
  return {
    root,
    x,
    y,
    label,
    line: (kind, points) =>
        root.append(svg("polyline", {class: kind, points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ")})),
    dot: (kind, a, b, r, tip) => svg("circle", {class: kind, cx: x(a), cy: y(b), r}, svg("title", {}, tip)),
  };
}
