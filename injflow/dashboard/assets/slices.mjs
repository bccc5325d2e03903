// Reading a slice from the server. `dashboard/slices.py` describes the bytes.

/** A slice's facts and maps, each map with its `planes` of `pixels` values. Throws the server's reason if it refuses. */
export async function readSlice(query, pixels) {
  const response = await fetch(`${location.origin}/slice?${query}`);
  if (!response.ok) {
    const refusal = await response.json().catch(() => ({ error: `The slice could not be read (${response.status}).` }));
    throw new Error(refusal.error);
  }
  const bytes = await response.arrayBuffer();
  const length = new DataView(bytes).getUint32(0, true);
  const slice = JSON.parse(new TextDecoder().decode(new Uint8Array(bytes, 4, length)));
  const values = new Float32Array(bytes, 4 + length);
  let next = 0;
  for (const map of slice.maps) {
    map.planes = Array.from({ length: map.planes }, () => values.subarray(next, (next += pixels)));
  }
  return slice;
}
