#pragma once

#include "oarlock/nn/activation.h"
#include "oarlock/nn/common.h"
#include "oarlock/nn/conv.h"
#include "oarlock/nn/functional.h"
#include "oarlock/nn/initializer.h"
#include "oarlock/nn/layer.h"
#include "oarlock/nn/loss.h"
#include "oarlock/nn/norm.h"
#include "oarlock/nn/recurrent.h"
#include "oarlock/nn/recurrent_layers.h"
#include "oarlock/nn/resample.h"
#include "oarlock/nn/transformer.h"
