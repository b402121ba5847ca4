// A chain's check tries each formula on both sides of its argument, and so finds a tie by itself.
__device__ inline float op_round(float a) { return rintf(a); }
