// Places vectors on a plane, so that near ones lie near each other.

const ROUNDS = 150;

function distance(a, b) {
  let sum = 0;
  for (let at = 0; at < a.length; at++) sum += (a[at] - b[at]) ** 2;
  return Math.sqrt(sum);
}

/**
 * Multidimensional scaling, by stress majorisation. It gives an [x, y] in the unit square for each
 * vector, and the same for the same vectors.
 */
export function layOut(vectors) {
  const apart = vectors.map((a) => vectors.map((b) => distance(a, b)));
  // In many dimensions all distances are much alike, which would draw a ring. Their ranks are not.
  const sorted = Float64Array.from(apart.flat()).sort();
  const ranks = new Map(Array.from(sorted, (value, at) => [value, at / sorted.length]));
  const wanted = apart.map((row) => row.map((it) => 0.15 + ranks.get(it)));
  // A sunflower's spiral, so that no two start at one spot.
  const points = vectors.map((_, at) =>
    [Math.cos, Math.sin].map((turn) => turn(2.4 * at) * Math.sqrt(at / vectors.length)),
  );
  for (let round = 0; round < ROUNDS && points.length > 1; round++) {
    points.forEach((point, at) => {
      let x = 0,
        y = 0,
        total = 0;
      points.forEach((other, to) => {
        if (to === at) return;
        const dx = point[0] - other[0],
          dy = point[1] - other[1],
          length = wanted[at][to];
        // Near pairs matter most.
        const weight = 1 / length ** 2,
          stretch = length / (Math.sqrt(dx * dx + dy * dy) || 1);
        x += weight * (other[0] + dx * stretch);
        y += weight * (other[1] + dy * stretch);
        total += weight;
      });
      point[0] = x / total;
      point[1] = y / total;
    });
  }
  const spans = [0, 1].map((axis) => {
    const values = points.map((it) => it[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const fitted = (value, [low, high]) => (high - low > 1e-9 ? (value - low) / (high - low) : 0.5);
  return points.map((point) => point.map((value, axis) => fitted(value, spans[axis])));
}
