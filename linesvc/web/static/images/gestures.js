// Recognises drags and pinches from pointer events, for mouse, pen and touch.

const MIN_DRAG_DISTANCE_PX = 8;
const WHEEL_ZOOM_FACTOR = 1.25;

/**
 * @typedef {{ x: number, y: number }} Point in client coordinates
 * @typedef {object} GestureHandlers
 * @property {(start: Point, previous: Point, current: Point) => void} onDrag
 * @property {(isCompleted: boolean) => void} onDragEnd a second finger or the browser can cancel a drag
 * @property {(factor: number, previousCentre: Point, centre: Point) => void} onZoom
 */

/** @param {Point} a @param {Point} b */
const computeDistance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
/** @param {Point} a @param {Point} b */
const computeMidpoint = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
/** @param {MouseEvent} event */
const getPoint = (event) => ({ x: event.clientX, y: event.clientY });

/** @param {HTMLElement} element @param {GestureHandlers} handlers */
export function addGestureHandlers(element, { onDrag, onDragEnd, onZoom }) {
  /** @type {Map<number, Point>} */
  const pointsById = new Map();
  /** @type {Point | null} Null from a pinch until every finger has lifted, so that no drag follows it. */
  let dragStart = null;
  let isDragging = false;

  /** @param {boolean} isCompleted */
  function endDrag(isCompleted) {
    if (isDragging) onDragEnd(isCompleted);
    dragStart = null;
    isDragging = false;
  }

  element.onpointerdown = (event) => {
    if (event.button || /** @type {Element} */ (event.target).closest("button")) return;
    if (event.isPrimary) pointsById.clear();
    element.setPointerCapture(event.pointerId);
    pointsById.set(event.pointerId, getPoint(event));
    if (pointsById.size === 1) dragStart = getPoint(event);
    else endDrag(false);
  };
  element.onpointermove = (event) => {
    const [previous, current] = [pointsById.get(event.pointerId), getPoint(event)];
    if (!previous) return;
    pointsById.set(event.pointerId, current);
    const other = [...pointsById.values()].find((point) => point !== current);
    if (other) {
      const factor =
        Math.max(1, computeDistance(current, other)) / Math.max(1, computeDistance(previous, other));
      onZoom(factor, computeMidpoint(previous, other), computeMidpoint(current, other));
    } else if (dragStart) {
      isDragging ||= computeDistance(dragStart, current) >= MIN_DRAG_DISTANCE_PX;
      if (isDragging) onDrag(dragStart, previous, current);
    }
  };
  element.onpointerup = element.onpointercancel = (event) => {
    if (pointsById.delete(event.pointerId)) endDrag(event.type === "pointerup");
  };
  // A fast drag would otherwise start a fling, which consumes the next tap.
  element.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
  element.onwheel = (event) => {
    event.preventDefault();
    onZoom(WHEEL_ZOOM_FACTOR ** -Math.sign(event.deltaY), getPoint(event), getPoint(event));
  };
}
