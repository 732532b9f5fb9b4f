// A score as people read it, by the rule of scores.py.
const FAR = 3;

export function scoreInWords(score) {
  if (score === null) return "";
  return score > FAR ? "far above the limit" : `${Math.ceil(100 * score - 1e-9)}% of the limit`;
}
