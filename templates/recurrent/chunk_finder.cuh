{# Numbers the chunks of a ragged batch without a prefix sum. Needs CHUNK. #}
// Each sequence has a number for its first chunk. Each window of CHUNK rows has one more, for the later chunk that
// starts in it: there is at most one, and its sequence has the window's first row.
struct ChunkNumber {
  int sequence;  // It is −1 where the number has no chunk.
  int skipped;   // These are the sequence's tokens before the chunk.
};

// Whole warps call this.
INLINE ChunkNumber find_chunk(const Params& p, int valid, u32 number) {
  if (number < p.requests) return {number < valid ? (int)number : -1, 0};
  const int row = (number - p.requests) * CHUNK;
  if (p.offsets && (!valid || row < offset_at(p, 0) || row >= offset_at(p, valid))) return {-1, 0};
  const int sequence = p.offsets ? request_of_row(p, valid, row) : row / (u32)p.tokens;
  const int begin = p.offsets ? offset_at(p, sequence) : sequence * p.tokens;
  const u32 count = p.offsets ? offset_at(p, sequence + 1) - begin : p.tokens;
  const u32 skipped = u32(row - begin + CHUNK - 1) / CHUNK * CHUNK;
  return {skipped && skipped < count ? sequence : -1, (int)skipped};
}
