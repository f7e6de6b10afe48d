// A chart of rates over time, and a histogram of latencies. They stretch to their box; labels are ordinary text.

import { h, svg } from './dom.js';
import * as format from './format.js';

const HEIGHT = 100;
// Seven buckets apart, which leaves room for a label in the narrowest card.
const MARKED_US = [100, 2000, 100_000, 5_000_000];

/**
 * A round number at or above `value`, whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 10)));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * @param {string} label
 * @param {number} width
 * @param {SVGElement[]} shapes
 */
function plot(label, width, shapes) {
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => svg('line', { class: 'grid', x1: 0, x2: width, y1: y, y2: y }));
  const frame = { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': label };
  return svg('svg', frame, grid, shapes);
}

/**
 * @param {string} kind
 * @param {string[]} labels
 */
const axis = (kind, labels) =>
  h(
    'div',
    kind,
    labels.map((label) => h('span', '', label)),
  );

/**
 * @param {{name: string, points: {ageS: number, value: number}[]}[]} series Oldest point first.
 * @param {number} spanS
 */
export function timeChart(series, spanS) {
  const top = ceiling(Math.max(0, ...series.flatMap(({ points }) => points.map(({ value }) => value))));
  const shapes = series
    .filter(({ points }) => points.length > 1)
    .flatMap(({ name, points }) => {
      const xs = points.map(({ ageS }) => Math.max(spanS - ageS, 0).toFixed(2));
      const line = points
        .map(({ value }, index) => `${xs[index]},${(HEIGHT * (1 - value / top)).toFixed(2)}`)
        .join(' ');
      return [
        svg('polygon', { class: `area ${name}`, points: `${xs[0]},${HEIGHT} ${line} ${xs.at(-1)},${HEIGHT}` }),
        svg('polyline', { class: `line ${name}`, points: line }),
      ];
    });
  return h(
    'div',
    'chart',
    axis('y-axis', [top, top / 2, 0].map(format.short)),
    plot('Messages a second', spanS, shapes),
    axis('x-axis', [`${format.duration(spanS * 1000)} ago`, `${format.duration(spanS * 500)} ago`, 'now']),
  );
}

/**
 * The bucket that holds a percentile, by its bound.
 * @param {number[]} boundsUs There is one more count, for what is above them all.
 * @param {number[]} counts
 * @param {number} share
 */
export function percentile(boundsUs, counts, share) {
  let left = share * counts.reduce((sum, count) => sum + count, 0);
  return left > 0
    ? bucketName(
        boundsUs,
        counts.findIndex((count) => (left -= count) <= 0),
      )
    : '–';
}

/**
 * @param {number[]} boundsUs
 * @param {number} index
 */
const bucketName = (boundsUs, index) =>
  index < boundsUs.length ? `≤ ${format.micros(boundsUs[index])}` : `> ${format.micros(boundsUs[index - 1])}`;

/**
 * @param {string} label
 * @param {number[]} boundsUs
 * @param {number[]} counts
 */
export function histogram(label, boundsUs, counts) {
  const top = ceiling(Math.max(...counts));
  const bars = counts.map((count, index) => {
    // One slow send among a million is still to be seen.
    const height = count && Math.max((HEIGHT * count) / top, 1.5);
    const title = svg('title', {}, `${bucketName(boundsUs, index)}: ${format.count(count)}`);
    return svg('rect', { class: 'bar', x: index + 0.1, width: 0.8, y: HEIGHT - height, height }, title);
  });
  const marks = counts.map((_, index) => (MARKED_US.includes(boundsUs[index]) ? format.micros(boundsUs[index]) : ''));
  return h(
    'div',
    'chart',
    axis('y-axis', [top, top / 2, 0].map(format.short)),
    plot(label, counts.length, bars),
    axis('x-axis buckets', marks),
  );
}
