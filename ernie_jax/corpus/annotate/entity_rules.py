"""Named entities by rule: runs of capitalized words, and the names that jieba tags."""

from collections.abc import Callable

import numpy as np

from ernie_jax.corpus.annotate.words import HANZI, LOWER, UPPER, Mask, Words, keys_of

_NEVER_NAMES = "i i'm i'd i'll i've rt"
# These are capitalized by convention, and count as names only next to another name.
_NOT_ALONE = """
    monday tuesday wednesday thursday friday saturday sunday january february march april may june
    july august september october november december jan feb aug sep sept oct nov dec am pm ok lol
"""
_INSIDE_NAMES = "of de da del van von la le al bin & - ·"
# What follows these is capitalized whether or not it is a name.
_OPENERS = "\" “ ‘ ' ( [ : . ! ?"
# Common nouns that jieba's dictionary tags as names.
_CHINESE_NOUNS = """
    城市 城镇 巴士 海拔高度 恒星 家族 湖泊 长度 特大城市 古老 清真寺 抗议 美丽 和平 道德 祖先
    音乐会 容纳 东西 海洋 卫星 温泉 荣誉 深度 冰川 喷泉 文明 智慧 明星 太阳 阳光 森林 青少年 上市
    河流
"""
# Kinds of place and organization, which end the name before them.
_CHINESE_ENDINGS = """
    省 市 县 区 州 郡 镇 乡 村 邨 街 道 路 站 港 湾 岛 山 河 江 湖 城 堡 寺 庙 宫 桥 军 队 党 大陆
    地区 大学 学院 中学 小学 书院 医院 公司 集团 银行 航空 铁路 地铁 车站 机场 码头 广场 公园 花园
    大厦 大楼 中心 水库 电视台 博物馆 动物园 海军 陆军 空军 舰队 议会 协会 委员会 街道 群岛 半岛
    山脉 王国 帝国
"""
# Characters that transliterate foreign names, which jieba often splits off at either end.
_CHINESE_SYLLABLES = """
    斯 尔 姆 曼 茨 夫 克 特 德 尼 拉 利 亚 纳 诺 布 罗 卡 塔 瓦 洛 科 哈 兹 普 格 奥 阿 伊 埃 莫
    纽 娜
"""


def find_names(words: Words) -> Mask:
    """Returns which words are in a name. Adjacent ones in a sentence belong to the same name."""
    keys = np.empty(words.types.max(initial=0) + 1, np.uint64)
    keys[words.types] = words.keys

    def is_one_of(choices: str) -> Mask:
        return np.isin(keys, keys_of(choices))[words.types]

    names = _capitalized(words, is_one_of)
    if (words.kinds == HANZI).any():
        names |= _chinese(words, is_one_of)
    names |= _after(names, words) & _before(names, words) & is_one_of(_INSIDE_NAMES)
    return names


def _capitalized(words: Words, is_one_of: Callable[[str], Mask]) -> Mask:
    capital = words.kinds == UPPER
    opens = words.opens_sentence | np.roll(is_one_of(_OPENERS), 1)
    # Positive for a word that is usually capitalized even in the middle of a sentence.
    tally = np.bincount(words.types, (capital & ~opens).astype(np.int8) - (words.kinds == LOWER))
    votes = np.sign(tally).astype(np.int8)[words.types]
    capital &= ~is_one_of(_NEVER_NAMES) & ~np.roll(is_one_of("@"), 1)
    names: Mask = capital & (~opens | (votes > 0))
    # Unless it is known as a common word, a first word belongs to the name that follows it.
    names |= capital & (votes == 0) & _before(names, words)
    in_name = names | is_one_of(_INSIDE_NAMES)
    alone = ~_after(in_name, words) & ~_before(in_name, words)
    doubtful = (votes < 0) | is_one_of(_NOT_ALONE) | (words.ends - words.starts == 1)
    return names & ~(alone & doubtful)


def _chinese(words: Words, is_one_of: Callable[[str], Mask]) -> Mask:
    names: Mask = words.chinese_names & (words.ends - words.starts > 1) & ~is_one_of(_CHINESE_NOUNS)
    parts = is_one_of(_CHINESE_SYLLABLES) | words.chinese_names & (words.ends - words.starts == 1)
    names |= parts & (_after(names, words) | _before(names, words))
    # In 约翰·史密斯, both sides are names whatever their tags.
    dots = is_one_of("·")
    names |= (words.kinds == HANZI) & (_after(dots, words) | _before(dots, words))
    return names | (is_one_of(_CHINESE_ENDINGS) & _after(names, words))


def _after(marked: Mask, words: Words) -> Mask:
    """Returns which words directly follow a marked word in the same sentence."""
    return np.roll(marked, 1) & ~words.opens_sentence


def _before(marked: Mask, words: Words) -> Mask:
    return np.roll(marked & ~words.opens_sentence, -1)
