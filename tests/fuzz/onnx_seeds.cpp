#include "fuzz/onnx_seeds.h"

#include <google/protobuf/text_format.h>
#include <onnx/onnx_pb.h>

#include <cctype>
#include <sstream>

#include "fuzz/target.h"
#include "oarlock/program.h"

namespace oarlock::fuzz {
namespace {

namespace proto = ::onnx;
using Words = std::vector<std::string>;

// A model a line, with `;` between its nodes. A node is its op, or several that each make a model,
// and then these words:
//   x[B,4] n[2] b[2]   a new input of floats, integers or booleans; w[4,2] is a weight
//   3 0.5 (1,2) (0.5)  a constant
//   $0                 the first output of node 0; _ leaves an input out
//   axis=1             an attribute; outputs=2 and opset=11 are not
constexpr const char* kModels = R"(
Abs,Acos,Acosh,Asin,Asinh,Atan,Atanh,Ceil,Cos,Cosh,Erf,Exp,Floor,HardSwish,Identity,IsNaN x[B,3]
Log,Mish,Neg,Reciprocal,Relu,Round,Sigmoid,Sign,Sin,Sinh,Softplus,Softsign,Sqrt,Tan,Tanh x[2,3]
Celu,Elu,HardSigmoid,LeakyRelu,Selu,Swish,ThresholdedRelu x[B,3] alpha=0.5
Add,Div,Equal,GeGLU,Greater,GreaterOrEqual,Less,LessOrEqual,Max,Mean,Min,Mod x[B,3] w[3]
Mul,Pow,PRelu,Sub,Sum,SwiGLU x[2,3] w[1,3]
Div,Mod,Pow,Mul n[2,3] (1,2,3)
And,Or,Xor b[2,3] b[3]
Not b[3]; Where $0 x[B,3] 0.5
Cast x[B,3] to=7
CastLike n[3] x[1]
Clip x[B,3] 0.5 1.5
Gelu x[B,3] approximate=tanh
IsInf x[3] detect_negative=0
Shrink x[3] bias=0.5 lambd=0.5
Concat x[B,2] x[B,3] axis=1
Constant value_ints=(2,3); ConstantOfShape $0; Add $1 x[2,3]
DepthToSpace,SpaceToDepth x[1,4,2,2] blocksize=2 mode=CRD
Expand x[3,1] (2,3,2)
EyeLike x[3,3] k=1 dtype=1
Flatten x[B,2,3] axis=2
Pad x[B,3] (0,1,0,-1) 0.5
Pad x[2,T] (1,2) _ (1) mode=reflect
RandomNormal,RandomUniform shape=(2,3)
RandomNormalLike,RandomUniformLike x[B,3]
Range 1 7 2
Range 0.5 2.5 0.5
Reshape x[B,4,3] (0,-1,2) allowzero=0
Shape x[B,T,4] start=0 end=2; Gather $0 1; Range 0 $1 1; Cast $2 to=1
Shape x[B,6]; Div $0 (1,2); Mul $1 $1; Slice $2 (0) (2); ConstantOfShape $3
Size x[B,3]
Slice x[B,5,4] (1,-1) (4,0) (1,2) (2,-1)
Slice x[2,T] starts=(1) ends=(-1) axes=(1) opset=9
SplitToSequence x[2,4] 2 axis=1; SequenceAt $0 1
Split x[B,5] (2,3) axis=1 outputs=2
Split x[2,T] axis=1 num_outputs=2 outputs=2
Squeeze,Unsqueeze x[B,1,3] (1)
Tile x[B,2] (2,3)
Transpose x[B,2,3] perm=(2,0,1)
Trilu x[3,3] 1 upper=0
Gather w[5,3] n[B,2] axis=0
Gather x[2,3] (0,1,2) axis=1
GatherElements x[2,3] n[2,2] axis=1
GatherND x[2,3,2] n[2,1] batch_dims=1
OneHot n[B] 3 (0.5,1.5) axis=-1
ReverseSequence x[3,2] (1,3) batch_axis=1 time_axis=0
Scatter,ScatterElements x[2,3] n[1,2] w[1,2] axis=1
ScatterND x[3,2] n[2,1] w[2,2] reduction=add
TopK x[B,4] (2) axis=1 largest=0 outputs=2
ArgMax,ArgMin x[B,3] axis=1 keepdims=0 select_last_index=1
CumSum x[B,3] 1 exclusive=1 reverse=1
Einsum x[B,2,3] w[3,2] equation=...ij,jk->...ik
Gemm x[B,3] w[2,3] w[2] alpha=0.5 beta=1.0 transA=0 transB=1
Hardmax,LogSoftmax,LpNormalization,Softmax x[B,3,2] axis=1
MatMul x[B,2,3] w[3,4]; Add $0 w[4]; Relu $1; MatMul $2 w[4,2]
MeanVarianceNormalization x[B,3,2] axes=(0,2)
ReduceL1,ReduceL2,ReduceLogSum,ReduceLogSumExp,ReduceMax x[B,3,2] (1) keepdims=0
ReduceMean,ReduceMin,ReduceProd,ReduceSum,ReduceSumSquare x[2,3,2] axes=(1,2) opset=11
AveragePool,LpPool,MaxPool x[B,2,5,5] kernel_shape=(2,3) strides=(2,1) pads=(1,0,1,1) ceil_mode=1
AveragePool,MaxPool x[1,2,T] kernel_shape=(2) dilations=(2) auto_pad=SAME_LOWER
Conv x[1,2,5,5] w[4,2,3,3] w[4] pads=(1,1,1,1) strides=(1,1) dilations=(1,1) group=1
Conv x[B,2,4,4] w[2,1,3,3] group=2; BatchNormalization $0 w[2] w[2] w[2] w[2]; Relu $1
Conv x[B,2,T] w[2,2,2] auto_pad=SAME_UPPER strides=(2) kernel_shape=(2)
ConvTranspose x[B,2,3,3] w[2,1,2,2] w[1] strides=(2,2) output_padding=(1,0) pads=(0,1,0,0)
ConvTranspose x[1,2,3] w[2,1,2] output_shape=(5) strides=(2) dilations=(1)
GlobalAveragePool,GlobalMaxPool x[B,2,3,3]
LRN x[B,4,2,2] size=3 alpha=0.5
AffineGrid x[1,2,3] (1,1,2,2) align_corners=1
GridSample x[1,1,3,3] x[1,2,2,2] mode=linear padding_mode=reflection
Resize x[B,1,2,2] _ (1.0,1.0,2.0,1.5) mode=nearest coordinate_transformation_mode=asymmetric
Resize x[1,1,4,4] _ _ (3) axes=(3) mode=cubic antialias=1 keep_aspect_ratio_policy=not_larger
Resize x[1,T] _ _ (1,3) mode=linear coordinate_transformation_mode=align_corners
Upsample x[1,1,2,2] (1.0,1.0,2.0,2.0) opset=9
BatchNormalization x[B,2,3] w[2] w[2] w[2] w[2] training_mode=1 momentum=0.5 outputs=3
Dropout x[B,3] 0.5 1 outputs=2
GroupNormalization x[B,4,2] w[4] w[4] num_groups=2
InstanceNormalization x[B,2,3] w[2] w[2] epsilon=0.5
LayerNormalization x[B,2,3] w[3] w[3] axis=-1 outputs=3
RMSNormalization x[B,3] w[3] axis=1
NegativeLogLikelihoodLoss,SoftmaxCrossEntropyLoss x[B,3] n[B] w[3] ignore_index=2 reduction=mean
Attention x[B,2,3,2] x[B,1,3,2] x[B,1,3,2] is_causal=1
Attention x[1,2,4] x[1,2,4] x[1,2,4] b[2,2] q_num_heads=2 kv_num_heads=2 softcap=2.0
MatMul x[B,3,2] x[B,2,3]; Div $0 2.0; Softmax $1 axis=-1; MatMul $2 x[B,3,2]
GRU x[T,B,2] w[1,6,2] w[1,6,2] w[1,12] hidden_size=2 linear_before_reset=1 outputs=2
LSTM x[3,2,2] w[2,4,2] w[2,4,1] w[2,8] (1,3) w[2,2,1] direction=bidirectional outputs=3
RNN x[B,2,2] w[1,2,2] w[1,2,2] layout=1
RotaryEmbedding x[1,2,3,4] w[5,2] w[5,2] n[1,3] interleaved=1 rotary_embedding_dim=4
BlackmanWindow,HammingWindow,HannWindow 4 periodic=0
DFT x[B,4,1] 6 1 onesided=1
STFT x[1,8,1] 2 w[4] 4
Erfc,GlobalLpPool x[B,2,3]
Add x[B,3,2] w[3] broadcast=1 axis=1 opset=6
Conv,ConvTranspose x[B,2,3,2,2] w[2,2,2,1,2] w[2] strides=(2,1,1) pads=(1,0,0,0,0,0)
AveragePool,MaxPool x[B,1,3,3,3] kernel_shape=(2,2,2) pads=(1,0,0,0,1,0)
LSTM x[2,B,2] w[1,4,2] w[1,4,1] _ _ _ _ w[1,3] clip=0.5 input_forget=1
ai.onnx.ml.ArrayFeatureExtractor x[B,3] (2,0)
ai.onnx.ml.Binarizer x[B,3] threshold=0.5
ai.onnx.ml.FeatureVectorizer x[B,3] x[B,1] inputdimensions=(2,2)
ai.onnx.ml.Imputer x[B,2] imputed_value_floats=(0.5,1.5) replaced_value_float=0.0
ai.onnx.ml.LabelEncoder n[B] keys_int64s=(0,1) values_floats=(0.5,1.5)
ai.onnx.ml.LinearClassifier x[B,1] coefficients=(-0.5,0.5) classlabels_ints=(3,5) outputs=2
ai.onnx.ml.LinearRegressor x[B,2] coefficients=(0.5,1.5) intercepts=(0.5) targets=1
ai.onnx.ml.Normalizer x[B,3] norm=MAX
ai.onnx.ml.ZipMap x[B,3] classlabels_int64s=(0,1,2)
ai.onnx.ml.OneHotEncoder n[B] cats_int64s=(0,1) zeros=1
ai.onnx.ml.Scaler x[B,2] offset=(0.5,1.5) scale=(2.0)
com.microsoft.Attention x[B,3,2] w[2,6] w[6] n[B] num_heads=2 unidirectional=1 outputs=2
com.microsoft.BiasGelu,com.microsoft.FastGelu x[B,3] w[3]
com.microsoft.EmbedLayerNormalization n[B,2] _ w[5,2] w[3,2] _ w[2] w[2] n[B,2] outputs=3
com.microsoft.FusedConv x[B,1,3,3] w[2,1,2,2] w[2] activation=Clip activation_params=(0.0,6.0)
com.microsoft.FusedGemm x[B,3] w[3,2] w[2] activation=LeakyRelu activation_alpha=0.5
com.microsoft.FusedMatMul,com.microsoft.TransposeMatMul x[B,2,3] w[2,3] transB=1 alpha=0.5
com.microsoft.Gelu,com.microsoft.QuickGelu x[B,3]
com.microsoft.MultiHeadAttention x[B,2,4] x[B,3,4] x[B,3,4] w[12] n[B,3] num_heads=2
com.microsoft.RotaryEmbedding x[B,2,4] (1) w[5,1] w[5,1] interleaved=1
com.microsoft.SkipLayerNormalization x[B,2,3] x[B,2,3] w[3] w[3] w[3] outputs=4
com.microsoft.SkipSimplifiedLayerNormalization x[B,2,3] x[B,2,3] w[3] w[3]
SimplifiedLayerNormalization x[B,3] w[3] axis=-1
)";

// A Loop that carries a state through a weight of its own, and a Scan over its steps.
constexpr const char* kLoopModel = R"(
  opset_import { version: 18 }
  graph {
    input { name: "x" type { tensor_type { elem_type: 1 shape { dim { dim_value: 2 } } } } }
    output { name: "y" }
    initializer { name: "n" data_type: 7 int64_data: 3 }
    node { op_type: "Loop" input: ["n", "", "x"] output: ["last", "steps"]
      attribute { name: "body" g { input [{ name: "t" }, { name: "go" }, { name: "h" }]
        output [{ name: "go" }, { name: "next" }, { name: "next" }]
        initializer { name: "w" data_type: 1 dims: [2, 2] float_data: [0.5, 1, -1, 2] }
        node { op_type: "MatMul" input: ["h", "w"] output: "next" } } } }
    node { op_type: "Scan" input: ["last", "steps"] output: ["total", "y"]
      attribute { name: "num_scan_inputs" i: 1 }
      attribute { name: "scan_input_directions" ints: 1 }
      attribute { name: "body" g { input [{ name: "h" }, { name: "step" }]
        output [{ name: "next" }, { name: "next" }]
        node { op_type: "Add" input: ["h", "step"] output: "next" } } } } }
)";

// What the lines above cannot say: branches, functions, and weights in another file.
constexpr const char* kNestedModel = R"(
  opset_import { version: 18 }
  metadata_props { key: "oarlock.weights" value: "w\n" }
  graph {
    input { name: "x" type { tensor_type { elem_type: 1 shape { dim { dim_value: 2 } } } } }
    output { name: "y" }
    initializer { name: "c" data_type: 9 raw_data: "\001" }
    initializer { name: "h" data_type: 10 dims: 2 int32_data: [15360, 16384] }
    initializer { name: "d" data_type: 11 double_data: 2 }
    initializer { name: "w" data_type: 1 dims: 2 data_location: EXTERNAL
                  external_data { key: "location" value: "model.onnx" }
                  external_data { key: "offset" value: "0" } }
    node { op_type: "If" input: "c" output: "y"
      attribute { name: "then_branch" g { output { name: "a" }
        node { op_type: "F" domain: "own" input: ["x", "w"] output: "a"
               attribute { name: "slope" f: 0.5 } } } }
      attribute { name: "else_branch" g { output { name: "b" }
        node { op_type: "Sum" input: ["x", "h", "d"] output: "b" } } } } }
  functions { name: "F" domain: "own" input: ["p", "q"] output: "r"
    node { op_type: "Constant" output: "k" attribute { name: "value" t { data_type: 1 float_data: 2 } } }
    node { op_type: "Sum" input: ["p", "q", "k"] output: "s" }
    node { op_type: "Elu" input: "s" output: "r" attribute { name: "alpha" ref_attr_name: "slope" } } }
)";

Words split(const std::string& text, char separator) {
  std::istringstream stream(text);
  Words words;
  for (std::string word; std::getline(stream, word, separator);) {
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

/// The items between the brackets, or else the word itself.
Words items_of(const std::string& word) {
  const std::size_t open = word.find_first_of("([");
  if (open == std::string::npos) return {word};
  return split(word.substr(open + 1, word.size() - open - 2), ',');
}

bool is_real(const std::string& word) { return word.find('.') != std::string::npos; }

void set_attribute(proto::AttributeProto& attribute, const std::string& value) {
  if (value.front() == '(') {
    for (const std::string& item : items_of(value)) {
      is_real(value) ? attribute.add_floats(std::stof(item)) : attribute.add_ints(std::stoll(item));
    }
  } else if (std::isdigit(value.back()) == 0) {
    attribute.set_s(value);
  } else if (is_real(value)) {
    attribute.set_f(std::stof(value));
  } else {
    attribute.set_i(std::stoll(value));
  }
}

void set_input(proto::ValueInfoProto& input, const std::string& word) {
  auto& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(word[0] == 'x' ? 1 : (word[0] == 'n' ? 7 : 9));
  for (const std::string& size : items_of(word)) {
    auto& dim = *type.mutable_shape()->add_dim();
    std::isdigit(size[0]) != 0 ? dim.set_dim_value(std::stoll(size)) : dim.set_dim_param(size);
  }
}

void set_initializer(proto::TensorProto& tensor, const std::string& word) {
  const Words items = items_of(word);
  tensor.set_data_type(word[0] == 'w' || is_real(word) ? 1 : 7);
  if (word[0] == 'w') {
    std::int64_t count = 1;
    for (const std::string& size : items) tensor.add_dims(std::stoll(size));
    for (const std::int64_t size : tensor.dims()) count *= size;
    for (; count > 0; --count) tensor.add_float_data(1.0F / static_cast<float>(count));
    return;
  }
  if (word[0] == '(') tensor.add_dims(std::ssize(items));
  for (const std::string& item : items) {
    is_real(word) ? tensor.add_float_data(std::stof(item))
                  : tensor.add_int64_data(std::stoll(item));
  }
}

std::string operand(proto::GraphProto& graph, const std::string& word) {
  if (word == "_") return "";
  if (word[0] == '$') return graph.node(std::stoi(word.substr(1))).output(0);
  std::string name = "v" + std::to_string(graph.input_size() + graph.initializer_size());
  if (word.find_first_of("xnb") == 0) {
    graph.add_input()->set_name(name);
    set_input(*graph.mutable_input()->rbegin(), word);
  } else {
    graph.add_initializer()->set_name(name);
    set_initializer(*graph.mutable_initializer()->rbegin(), word);
  }
  return name;
}

void add_node(proto::ModelProto& model, const Words& words) {
  proto::GraphProto& graph = *model.mutable_graph();
  proto::NodeProto& node = *graph.add_node();
  const std::size_t dot = words[0].rfind('.');
  node.set_op_type(words[0].substr(dot + 1));
  if (dot != std::string::npos) node.set_domain(words[0].substr(0, dot));
  int outputs = 1;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const Words sides = split(words[i], '=');
    if (sides.size() == 1) {
      node.add_input(operand(graph, words[i]));
    } else if (sides[0] == "outputs") {
      outputs = std::stoi(sides[1]);
    } else if (sides[0] == "opset") {
      model.mutable_opset_import(0)->set_version(std::stoi(sides[1]));
    } else {
      node.add_attribute()->set_name(sides[0]);
      set_attribute(*node.mutable_attribute()->rbegin(), sides[1]);
    }
  }
  graph.clear_output();
  for (int i = 0; i < outputs; ++i) {
    node.add_output("y" + std::to_string(graph.node_size()) + "_" + std::to_string(i));
    graph.add_output()->set_name(node.output(i));
  }
}

}  // namespace

std::string onnx_of_line(const std::string& line) {
  proto::ModelProto model;
  model.set_ir_version(8);
  model.add_opset_import()->set_version(23);
  for (const std::string& node : split(line, ';')) add_node(model, split(node, ' '));
  return model.SerializeAsString();
}

std::string onnx_of_text(const std::string& text) {
  proto::ModelProto model;
  expect(google::protobuf::TextFormat::ParseFromString(text, &model), "this is no model: " + text);
  return model.SerializeAsString();
}

Files onnx_seeds() {
  Files files;
  for (const std::string& line : split(kModels, '\n')) {
    const std::size_t space = line.find(' ');
    for (const std::string& op : split(line.substr(0, space), ',')) {
      files.push_back(onnx_of_line(op + line.substr(space)));
    }
  }
  files.push_back(onnx_of_text(kLoopModel));
  files.push_back(onnx_of_text(kNestedModel));
  return files;
}

std::string last_op_of(const std::string& bytes) {
  proto::ModelProto model;
  expect(model.ParseFromString(bytes) && model.graph().node_size() > 0, "this is no model");
  const proto::NodeProto& node = *model.graph().node().rbegin();
  return node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type();
}

Variables call_on_feeds(const onnx::Network& network) {
  Variables feeds;
  for (const InputSpec& input : network.inputs()) {
    feeds.push_back(data(input.name, input.shape, input.dtype));
  }
  return network.forward_all(feeds);
}

}  // namespace oarlock::fuzz
