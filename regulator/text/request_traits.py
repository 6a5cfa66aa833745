"""What a text's wording shows: its language, the kind of request that it makes, and whom it speaks of."""

import unicodedata
from collections import Counter
from typing import Final

from .function_words import BY_LANGUAGE
from .lazy_patterns import compiled
from .words import unpunctuated

_WORD_FOLLOWS = r"[\u2000-\uffff](?=[a-zà-џ])"


def language(text: str) -> str:
    """A rough name for the text's language, good only for comparing. Empty where it cannot be told."""
    text = unpunctuated(text)
    scripts: Counter[str] = Counter()
    for letter, count in Counter(filter(str.isalpha, text)).items():
        scripts[unicodedata.name(letter, "").partition(" ")[0]] += count
    # Names and code are in Latin letters whatever the language.
    if scripts.pop("LATIN", 0) < 9 * scripts.total():
        return "HIRAGANA" if "HIRAGANA" in scripts else scripts.most_common(1)[0][0]
    words = set(text.split())
    (most, name), (next_most, _), *_ = sorted(
        ((len(words & listed), name) for name, listed in BY_LANGUAGE.items()), reverse=True
    )
    return name if most > next_most else ""


class WordList:
    """Beginnings of words, with `_` for a space; or, in scripts without spaces, characters anywhere."""

    def __init__(self, words: str) -> None:
        self._words = [word if word >= "\u3000" else " " + word.replace("_", " ") for word in words.split()]
        self._ascii = [word for word in self._words if word.isascii()]

    def count_in(self, text: str) -> int:
        """How often the words occur in the text, in any case."""
        text = f" {unpunctuated(text)} "
        if text.isascii():
            return sum(map(text.count, self._ascii))
        return sum(map(compiled(_WORD_FOLLOWS).sub(r"\g<0> ", text).count, self._words))

    def found_in(self, text: str) -> bool:
        """Whether the text holds any of the words."""
        return self.count_in(text) > 0


# The answers to these three kinds of request rightly share few words with them.
TRANSLATION: Final = WordList(
    """
    translate_ translation translator übersetz traduc tradui traduz vertaal перевед перевод перевест
    翻译 翻譯 翻訳 訳して 번역
    in_english in_french in_german in_spanish in_portuguese in_italian in_russian in_japanese in_chinese
    auf_englisch en_anglais en_inglés em_inglês in_inglese на_английск 用英 英語で 영어로
    """
)
INVENTION: Final = WordList(
    """
    creative story poem poetry haiku limerick lyrics fiction joke slogan metaphor analog brainstorm
    kreativ kurzgeschicht gedicht fiktiv witz metapher
    créatif créative poème ficti blague métaphor
    creativ criativ cuento poesí chiste metáfor piada
    творч рассказ стих сказк вымышлен шутк метафор аналоги
    创意 创造性 故事 小说 诗 虚构 笑话 比喻 类比 創造的 創作 物語 小説 詩 俳句 架空 比喩 이야기
    pretend roleplay role_play rollenspiel jeu_de_rôle притвор 扮演 假装 ロールプレイ なりきって
    rewrit rephras paraphras reword umschreib umformul reformul réécri reescrib reescrev riscriv
    перепиш перефраз 改写 重写 書き直 言い換
    """
)
CODE: Final = WordList(
    """
    code program script function implement algorithm debug bug query regex python java typescript html css sql
    bash funktion fonction función função funzion código algoritm
    код программ функци скрипт алгоритм реализ
    代码 程序 函数 脚本 算法 编程 コード プログラム 関数 スクリプト アルゴリズム 実装 코드 함수 프로그램
    """
)

PERSONAL: Final = WordList(
    """
    i_ me_ you_ your_ please_ ich_ mir_ du_ dir_ dich_ dein ihnen_ ihre bitte_ je_ j_ vous_ votre_
    vos_ veuillez_ usted tu_ favor_ você voce_ obrigad ik_ u_ uw_
    я_ мне_ вы_ вам_ вас_ ваш тебе_ пожалуйста_
    您 你 请 請 ください 下さい ございま いたし お客様 세요 십시오 고객님
    """
)
"""The first and second person, and the polite forms that stand for them where pronouns are left out."""
