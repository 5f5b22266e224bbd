// Reads the OpenMetrics text of `/metrics`.

/** @typedef {{name: string, labels: Record<string, string>, value: number}} MetricPoint */

export class Metrics {
  /** @type {MetricPoint[]} */
  points = [];

  /** @param {string} text */
  constructor(text) {
    for (const [, name, labelText, value] of text.matchAll(/^(\w+)(\{.*\})? (\S+)$/gm)) {
      const pairs = [...(labelText ?? "").matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)];
      this.points.push({ name, labels: Object.fromEntries(pairs.map((pair) => pair.slice(1))), value: Number(value) });
    }
  }

  /** The sum of the series of this name that have these labels. @param {string} name @param {Record<string, string>} labels */
  sum(name, labels = {}) {
    const wanted = Object.entries(labels);
    const points = this.points.filter(
      (it) => it.name === name && wanted.every(([key, value]) => it.labels[key] === value),
    );
    return points.reduce((sum, { value }) => sum + value, 0);
  }

  /** The values that a label takes in a metric. @param {string} name @param {string} label */
  valuesOf(name, label) {
    return [...new Set(this.points.filter((point) => point.name === name).map(({ labels }) => labels[label]))];
  }
}
