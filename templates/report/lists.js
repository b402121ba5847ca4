// Helpers for lists.

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key))
      groups.get(key).push(item);
    else
      groups.set(key, [item]);
  }
  return groups;
}

// Math.min(...values) overflows the stack on long lists.
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
