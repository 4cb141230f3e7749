// The model that MODEL names. Both headers define the same functions.
#pragma once
#include "motion_fit.cuh"

#if MODEL == FUNDAMENTAL
#include "motion_epipolar.cuh"
#else
#include "motion_mapping.cuh"
#endif
