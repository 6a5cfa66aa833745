"""Kinds of request whose answers rightly share few words with them, known by the words that ask for them."""

import re
from typing import Final

from .words import unpunctuated

_WORD_FOLLOWS = re.compile(r"[¡¿«\u2000-\uffff](?=[a-zà-џ])")


class Cues:
    """Beginnings of words, with `_` for a space; or, in scripts without spaces, characters anywhere."""

    def __init__(self, cues: str) -> None:
        self._cues = [cue if cue >= "\u3000" else " " + cue.replace("_", " ") for cue in cues.split()]
        self._ascii = re.compile("|".join(cue for cue in self._cues if cue.isascii()))

    def found_in(self, text: str) -> bool:
        text = f" {unpunctuated(text)} "
        if text.isascii():
            return bool(self._ascii.search(text))
        return any(map(_WORD_FOLLOWS.sub(r"\g<0> ", text).__contains__, self._cues))


TRANSLATION: Final = Cues(
    """
    translate_ translation translator übersetz traduc tradui traduz vertaal перевед перевод перевест
    翻译 翻譯 翻訳 訳して 번역
    in_english in_french in_german in_spanish in_portuguese in_italian in_russian in_japanese in_chinese
    auf_englisch en_anglais en_inglés em_inglês in_inglese на_английск 用英 英語で 영어로
    """
)
INVENTION: Final = Cues(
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
CODE: Final = Cues(
    """
    code program script function implement algorithm debug bug query regex python java typescript html css sql
    bash funktion fonction función função funzion código algoritm
    код программ функци скрипт алгоритм реализ
    代码 程序 函数 脚本 算法 编程 コード プログラム 関数 スクリプト アルゴリズム 実装 코드 함수 프로그램
    """
)
