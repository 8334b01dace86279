"""Attention, recurrent and convolutional networks over sequences."""

import torch
from torch import nn
from torch.nn import functional

from exported.kind import ids, kind, lengths, mask, numbers

LENGTH = {1: "length"}
TOKENS = {"input_ids": ids(30, 7), "attention_mask": mask(7)}


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 12)
        layer = nn.TransformerEncoderLayer(12, 3, 20, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(12, 5)

    def forward(self, input_ids, attention_mask):
        x = self.encoder(self.embed(input_ids), src_key_padding_mask=attention_mask == 0)
        weights = attention_mask.unsqueeze(-1).to(x.dtype)
        return self.head((x * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


@kind(TOKENS)
def encoder():
    return Encoder()


class Decoder(nn.Module):
    """Time-major inside, as PyTorch's layers are by default."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 12)
        layer = nn.TransformerDecoderLayer(12, 3, 20, norm_first=True)
        self.decoder = nn.TransformerDecoder(layer, 1, nn.LayerNorm(12))
        self.head = nn.Linear(12, 5)

    def forward(self, input_ids, memory, memory_mask):
        x = self.embed(input_ids).transpose(0, 1)
        future = torch.full((len(x), len(x)), -torch.inf, dtype=x.dtype).triu(1)
        x = self.decoder(
            x,
            memory.transpose(0, 1),
            tgt_mask=future,
            memory_key_padding_mask=memory_mask == 0,
            tgt_is_causal=False,
        )
        return self.head(x.transpose(0, 1))


@kind(
    {"input_ids": ids(30, 7), "memory": numbers(5, 12), "memory_mask": mask(5)},
)
def decoder():
    return Decoder()


class Headed(nn.Module):
    """A Hugging Face model, with a head on one of its results."""

    def __init__(self, body, result="last_hidden_state"):
        super().__init__()
        self.body = body
        self.result = result
        self.head = nn.Identity() if result == "logits" else nn.Linear(12, 5)

    def forward(self, x, attention_mask=None, token_type_ids=None):
        given = {"attention_mask": attention_mask, "token_type_ids": token_type_ids}
        results = self.body(x, **{key: item for key, item in given.items() if item is not None})
        return self.head(results[self.result])


def hugging_face(family, model, **settings):
    import transformers  # It takes seconds, and a cached export does not need it.

    config = getattr(transformers, f"{family}Config")(**settings)
    return getattr(transformers, model)(config)


SMALL = {"vocab_size": 30, "hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 3}
NO_PADDING = {"pad_token_id": None}


@kind(TOKENS | {"token_type_ids": ids(2, 7)}, free=LENGTH)
def bert():
    settings = SMALL | NO_PADDING | {"intermediate_size": 20, "max_position_embeddings": 16}
    return Headed(hugging_face("Bert", "BertForSequenceClassification", **settings), "logits")


@kind(TOKENS, free=LENGTH)
def distilbert():
    settings = SMALL | NO_PADDING | {"hidden_dim": 20, "max_position_embeddings": 16}
    return Headed(
        hugging_face("DistilBert", "DistilBertModel", attn_implementation="eager", **settings)
    )


@kind(TOKENS, free=LENGTH, folds=False)
def gpt2():
    settings = SMALL | {"n_positions": 16, "use_cache": False}
    return Headed(hugging_face("GPT2", "GPT2LMHeadModel", **settings), "logits")


@kind(TOKENS, free=LENGTH)
def llama():
    settings = SMALL | {"num_key_value_heads": 1, "intermediate_size": 20, "use_cache": False}
    return Headed(hugging_face("Llama", "LlamaForCausalLM", **settings), "logits")


@kind(TOKENS, free=LENGTH, folds=False)
def t5_encoder():
    settings = SMALL | {"d_kv": 4, "d_ff": 20, "feed_forward_proj": "gated-gelu"}
    return Headed(hugging_face("T5", "T5EncoderModel", attn_implementation="eager", **settings))


@kind({"features": numbers(6, 14)})
def whisper_encoder():
    sizes = {"d_model": 12, "num_mel_bins": 6, "max_source_positions": 7, "encoder_ffn_dim": 20}
    counts = {"encoder_layers": 1, "encoder_attention_heads": 3}
    rest = {"decoder_layers": 1, "decoder_attention_heads": 3, "decoder_ffn_dim": 4}
    whisper = hugging_face("Whisper", "WhisperModel", **sizes, **counts, **rest)
    # An ONNX file does not say which of its weights were frozen.
    return Headed(whisper.encoder.requires_grad_())


@kind({"audio": numbers(90)}, free=LENGTH, folds=False, rate=0.01)
def wav2vec2():
    features = {"conv_dim": (6, 6), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    settings = SMALL | features | positions | {"intermediate_size": 20}
    return Headed(hugging_face("Wav2Vec2", "Wav2Vec2ForCTC", **settings), "logits")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 6)
        self.lstm = nn.LSTM(6, 7, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(14, 5)

    def forward(self, input_ids):
        return self.head(self.lstm(self.embed(input_ids))[0])


@kind({"input_ids": ids(30, 5)}, rate=0.2)
def lstm_tagger():
    return Tagger()


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 7, batch_first=True, bidirectional=True)
        self.head = nn.Linear(14, 1)

    def forward(self, series):
        last = self.gru(series)[1]
        return self.head(torch.cat([last[0], last[1]], 1))


@kind({"series": numbers(5, 3)}, loss="mse")
def gru_forecaster():
    return Forecaster()


class PackedClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 7, batch_first=True, bidirectional=True)
        self.head = nn.Linear(14, 5)

    def forward(self, series, length):
        packed = nn.utils.rnn.pack_padded_sequence(series, length, True, enforce_sorted=False)
        outputs, (last, _) = self.lstm(packed)
        outputs = nn.utils.rnn.pad_packed_sequence(outputs, True)[0]
        return self.head(torch.cat([last[0], last[1]], 1) + outputs.sum(1))


@kind({"series": numbers(6, 3), "length": lengths(6)}, dynamo=False)
def packed_lstm():
    return PackedClassifier()


class TemporalConvolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(
            nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 6, 3, dilation=dilation))
            for dilation in (1, 2, 4)
        )
        self.head = nn.Linear(6, 5)

    def forward(self, signal):
        for conv in self.convs:
            signal = signal + conv(functional.pad(signal, (2 * conv.dilation[0], 0))).relu()
        return self.head(signal[:, :, -1])


@kind({"signal": numbers(6, 13)}, free={2: "length"}, folds=False)
def tcn():
    return TemporalConvolutions()


class Positions(nn.Module):
    """Its buffers scale the input and give the positions, and are not trained."""

    def __init__(self):
        super().__init__()
        angles = torch.arange(16.0)[:, None] * 0.1 ** torch.arange(4)
        self.register_buffer("table", torch.stack([angles.sin(), angles.cos()], 2).flatten(1))
        self.register_buffer("center", torch.tensor([0.3, -0.2, 0.1]))
        self.register_buffer("spread", torch.tensor([0.7, 1.2, 0.9]))
        self.embed = nn.Linear(3, 8)
        self.score = nn.Linear(8, 1)
        self.head = nn.Linear(8, 5)

    def forward(self, series):
        x = self.embed((series - self.center) / self.spread) + self.table[: series.shape[1]]
        return self.head((self.score(x.tanh()).softmax(1) * x).sum(1))


@kind({"series": numbers(6, 3)}, free=LENGTH)
def buffers():
    return Positions()


class HandWritten(nn.Module):
    """A causal block as tutorials write it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("past", torch.ones(9, 9).tril())
        self.embed = nn.Embedding(30, 12)
        self.gain = nn.Parameter(torch.ones(12))
        self.shift = nn.Parameter(torch.zeros(12))
        self.qkv = nn.Linear(12, 36)
        self.head = nn.Linear(12, 5)

    def forward(self, input_ids):
        batch, length = input_ids.shape
        x = self.embed(input_ids)
        deviation = (x.var(-1, keepdim=True, unbiased=False) + 1e-5).sqrt()
        x = self.gain * (x - x.mean(-1, keepdim=True)) / deviation + self.shift
        q, k, v = self.qkv(x).view(batch, length, 3, 2, 6).permute(2, 0, 3, 1, 4)
        scores = torch.einsum("bhqd,bhkd->bhqk", q, k) / q.shape[-1] ** 0.5
        weights = scores.masked_fill(self.past[:length, :length] == 0, -torch.inf).softmax(-1)
        y = (weights @ v).transpose(1, 2).reshape(batch, length, -1)
        return self.head(0.5 * y * (1 + torch.tanh(0.7978845608 * (y + 0.044715 * y**3))))


@kind({"input_ids": ids(30, 7)}, free=LENGTH)
def hand_written():
    return HandWritten()


class Translator(nn.Module):
    """The decoder starts from the encoder's last state, and the encoder from a learnt one."""

    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(torch.zeros(1, 1, 6))
        self.encoder = nn.GRU(3, 6, batch_first=True)
        self.decoder = nn.LSTM(3, 6, batch_first=True, bias=False)
        self.head = nn.Linear(6, 5)

    def forward(self, source, target):
        memory, last = self.encoder(source, self.first.expand(1, source.shape[0], 6).contiguous())
        y = self.decoder(target, (last, last.tanh()))[0]
        return self.head(y + (y @ memory.transpose(1, 2)).softmax(-1) @ memory)


@kind({"source": numbers(5, 3), "target": numbers(4, 3)}, rate=0.2)
def translator():
    return Translator()
