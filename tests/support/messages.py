"""Generated messages whose topic follows from their keywords."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

from keras_risan.inputs.table.text import TextColumn

KEYWORDS = {
    "billing": ["invoice", "refund", "payment", "charge"],
    "delivery": ["parcel", "courier", "shipping", "address"],
    "account": ["password", "login", "profile", "username"],
}
FILLERS = [
    *("please", "help", "with", "my", "the", "today", "again", "about"),
    *("thanks", "hello", "need", "why", "still", "we", "our"),
]
CHINESE_KEYWORDS = {"billing": ["发票", "退款", "付款"], "delivery": ["包裹", "快递", "地址"]}
CHINESE_FILLERS = ["请问", "我的", "今天", "为什么", "还是", "谢谢", "你好", "需要", "怎么办"]

# Arbitrary Unicode, with the characters that the cleanup treats specially made frequent.
UNICODE_TEXTS = st.text(
    st.characters(codec="utf-8")
    | st.sampled_from("aB é\u0301\t\n\x00\xa0\u200b\ufeff\ufffd\uffff\U0010ffff中ßİ😀"),
    max_size=150,
) | st.sampled_from(["", " NA ", "null", "?", "refund my invoice", "x" * 5_000])


def make_messages(row_count, seed=0, keywords=KEYWORDS, fillers=FILLERS, separator=" "):
    """Return a frame with the columns "message" and "topic"."""
    rng = np.random.default_rng(seed)
    topics = rng.choice(list(keywords), row_count)
    words = [[*rng.choice(fillers, rng.integers(4, 9)), rng.choice(keywords[t])] for t in topics]
    messages = [separator.join(rng.permutation(row)) for row in words]
    return pd.DataFrame({"message": messages, "topic": topics})


def make_chinese_messages(row_count, seed=0):
    return make_messages(row_count, seed, CHINESE_KEYWORDS, CHINESE_FILLERS, "")


def encode_texts(texts, max_length=128):
    return TextColumn("message", max_length).encode(pd.Series(list(texts), dtype="str"))
