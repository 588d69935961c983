// Inline SVG icons.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ICON_PATHS = {
  pass: "M4 13l5 5L20 6",
  reject: "M5 5l14 14M19 5L5 19",
  uninspected: "M8 8a4 4 0 1 1 6 3.500c-1.500 1-2 1.500-2 3.500M12 20v.010",
  warning: "M12 3L2 21h20zM12 10v5M12 18v.010",
  info: "M12 3a9 9 0 1 0 .010 0M12 11v6M12 7.500v.010",
  play: "M7 4l13 8-13 8z",
  pause: "M8 5v14M16 5v14",
  stop: "M8 2h8l6 6v8l-6 6H8l-6-6V8zM12 7v6M12 17v.010",
  clock: "M12 3a9 9 0 1 0 .010 0M12 7v5l3 3",
  undo: "M9 4L4 9l5 5M4 9h10a6 6 0 0 1 0 12h-3",
  redo: "M15 4l5 5-5 5M20 9H10a6 6 0 0 0 0 12h3",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
  download: "M12 3v12M7 10l5 5 5-5M4 20h16",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  previous: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
  up: "M5 15l7-7 7 7",
  draw: "M4 8V4h4M16 4h4v4M20 16v4h-4M8 20H4v-4M12 9v6M9 12h6",
  move: "M12 2v20M2 12h20M9 5l3-3 3 3M9 19l3 3 3-3M5 9l-3 3 3 3M19 9l3 3-3 3",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  remove: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  edit: "M4 20l1-5L16 4l4 4L9 19zM14 6l4 4",
  language: "M12 3a9 9 0 1 0 .010 0M3 12h18M12 3c-5 5-5 13 0 18M12 3c5 5 5 13 0 18",
  signOut: "M10 4H4v16h6M10 12h11M17 8l4 4-4 4",
};

/** @typedef {keyof typeof ICON_PATHS} IconName */

/** @param {IconName} name */
export function createIcon(name) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  const path = document.createElementNS(SVG_NAMESPACE, "path");
  path.setAttribute("d", ICON_PATHS[name]);
  svg.append(path);
  return svg;
}
