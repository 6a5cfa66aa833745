"""How people object and move on, as patterns over lower-case text.

An objection must be about the answer or its author: "what is wrong with my code?" is a task.
A pattern matches at the start of a word, or of the message if it begins with `^`. In Chinese, Japanese and
Korean it matches anywhere.
"""

from typing import Final

_START = r"(?:(?<=^ )|(?<=[.!?,;:] ))"
"""The start of a clause. The message has a space put before it."""

OBJECTIONS: Final = (
    # English
    r"(?:that|this|it|these|those)(?:'s|s| is| was| are|'re)? (?:\w+ly |still |all |just |also )?"
    r"(?:wrong|incorrect|false|inaccurate|nonsense|useless|made up|backwards|the wrong)\b(?! to\b| that\b)",
    r"(?:that|this|it|these|those)(?:'s|s| is| was| are)? ?(?:still )?(?:not|n't"
    r"|can't be) (?:\w+ly |quite )?"
    r"(?:right|correct|true|accurate|it\b(?! )|helpful)\b(?! now\b)",
    r"(?:not|t(?<=n't)) (?:\w+ly |quite |at all )?(?:what|the \w+(?: that)?) (?:i|we)(?:'m| was| am)? "
    r"(?:ask|mean|want|said|need|request|look|had in mind|order)",
    r"you(?:'re|r| are| were| got (?:it|that|this|the \w+))? (?:still |all )?(?:wrong|mistaken)\b",
    r"your (?:\w+ ){1,2}(?:is|was|are|were) (?:wrong|incorrect|off|broken|not (?:right|correct))\b",
    r"you(?:'ve| have)? (?:\w+ly |just |still )?(?:forgot|missed|ignored|misunderst|misread|skipped|omitted"
    r"|left out|broke|mixed up|messed|made (?:a mistake|an error|(?:that|this|it) up)|used the wrong)",
    r"you (?:still )?(?:didn't|did not|haven't|have not) (?!have to|need to)",
    r"you were (?:supposed|meant) to\b|why did you (?!choose|pick|use|say|suggest)",
    r"i (?:already |just |clearly |specifically )?(?:told you|asked (?:you )?(?:for|to|not|about)|said)\b",
    r"i (?:didn't|did not|never) (?:ask|say|request)\b",
    r"still (?:wrong|broken|fail|crash|incorrect|not (?:work|right|correct)|doesn't|does not|the same)",
    rf"{_START}(?:but )?(?:that|this|it|your \w+) (?:didn't|doesn't|did not|does not) "
    r"(?:work|help|answer|compile|run|fix|make)",
    r"^(?:no+[,.! ]+)?(?:wrong|incorrect|not quite|not right|try again|redo\b|that's a mistake)",
    r"^(?:no+|nope)\b[,.! ]+(?:no\b|not (?:that|like|the|those|this)|i meant?\b|it should|use\b)",
    rf"{_START}same (?:error|mistake|problem)\b",
    # German
    r"(?:das|es|antwort|ergebnis) (?:ist|war) (?:\w+ ){0,2}(?:falsch|nicht (?:richtig"
    r"|korrekt)|unsinn|quatsch)",
    r"stimmt (?:so |doch |leider )?nicht\b|immer noch (?:falsch|nicht)\b",
    r"^(?:(?:nein,? )?falsch\b|nein,? ich meinte)",
    r"nicht(?: das)?,? (?:was|wonach) ich\b",
    r"(?:habe ich|ich habe) (?:\w+ )?nicht (?:gefragt|gemeint|gesagt)",
    r"du hast (?:\w+ ){0,4}(?:vergessen|falsch|missverstanden|ignoriert|übersehen)",
    r"ich (?:habe|hatte) (?:\w+ )?gesagt\b|ich sagte\b|das funktioniert nicht",
    # French
    r"(?:c'est|réponse est) (?:\w+ )?(?:faux|fausse|incorrect|inexact)",
    r"^(?:non,? )?faux\b",
    r"(?:ce n'est|c'est) (?:toujours )?pas (?:du tout )?(?:ça|correct|vrai|juste|bon|exact|ce que)",
    r"(?:tu t'es|vous vous êtes) tromp|(?:tu te|vous vous) tromp",
    r"(?:tu as|vous avez) (?:oublié|mal|ignoré)",
    r"(?:tu n'as|vous n'avez) pas\b|j'(?:ai|avais) (?:dit|demandé)\b",
    r"ça ne (?:marche|fonctionne) (?:\w+ )?pas",
    # Spanish and Portuguese
    r"(?:eso|esto|isso|isto|respuesta|resposta) (?:está|es|é) (?:mal|errad|incorre|fals)",
    r"(?:no|não) (?:es|é|era|foi|está) (?:corre[ct]|cierto|certo|verdad|lo que|o que|eso|isso)",
    r"te (?:equivoca|has equivocado|olvidaste|dije|pedí)",
    r"olvidaste\b|no (?:me )?(?:entendiste|respondiste)",
    r"você (?:errou|esqueceu|ignorou|não (?:entendeu|respondeu))|eu (?:disse|pedi|falei)\b",
    r"(?:sigue|continua|ainda) (?:mal|errad|está errad|sin funcionar|não funciona|fallando)",
    r"^(?:no,? |não,? )?(?:está )?(?:mal\b|errado|incorre[ct])",
    # Italian
    r"^(?:no,? )?sbagliato",
    r"(?:è|ancora) sbagliat|non è (?:corretto|giusto|vero|quello che)",
    r"hai (?:sbagliato|dimenticato|frainteso)",
    r"non hai (?:capito|risposto)|(?:ti ho|avevo) (?:detto|chiesto)",
    # Russian
    r"(?:(?<=^ )|(?<=, )|это |ответ |опять |снова )"
    r"(?:неверн|неправильн|неправда|не то\b|не так\b|ошибка\W*$)",
    r"(?:ты|вы) (?:\w+ )?(?:ошиб|забыл|не понял|не ответил|не прав|перепутал|пропустил)",
    r"я (?:же |не |не это |не об этом )?(?:просил|спрашивал)",
    r"я же (?:сказал|говорил)|вс[её] (?:ещ[её]|равно) не",
    # Chinese
    r"(?<!对)不对(?!外|称)|(?:^|你|这|那|还是|又)[^,。?我]{0,6}错了",
    r"不正确|不是我(?:想)?(?:要|问|说)的|不是这个意思",
    r"你(?:没有?(?:回答|理解|按)|忘了|漏|误解)|我(?:说|要|问)的是|答非所问|还是不行",
    # Japanese
    r"違います(?!か)|違う(?:よ|。|、|$|!)",
    r"間違(?:って(?:い?ます(?!か)|い?る(?!か|の|とこ))|いです)|正しくありません",
    r"そう(?:じゃ|では)な|そういう(?:意味|こと)(?:じゃ|では)",
    r"と言(?:いました|った)|頼んで(?:い?ません|い?ない)",
    # Korean
    r"틀렸|틀린데|잘못 ?(?:됐|되었|이해|알)|그게 아니|(?:원한|물어본|요청한) (?:게|건|것이) 아니|라고 했잖",
)

RETRACTIONS: Final = (
    r"my (?:mistake|bad|fault|error)\b|i was wrong\b|never ?mind\b|you(?:'re| were| are) right\b",
    r"(?:if|whether|when|unless|why|case|what) (?:\w+ )?(?:that|this|it|you|i)(?:'s|'re| is| was| are)? "
    r"(?:\w+ )?(?:wrong|incorrect|false|not|didn't|doesn't|said|missed|forgot)\b",
    r"(?:is|was|are) (?:that|this|it|these) (?:wrong|incorrect|false)\b|(?:as|like) i said\b",
    r"mein fehler\b|mi error\b|ma faute\b|meu erro\b",
    r"colpa mia\b|моя ошибка\b",
    r"我(?:搞|说|弄)错|제가 (?:틀|잘못)",
)
"""The user takes the blame, supposes or asks."""

MOVING_ON: Final = (
    r"(?:thanks?|great|perfect|next|another|more|other|different|continue|go on|now|also|latest|yet)\b",
    r"(?:danke|weiter\w*|nächste\w*|noch ein(?:en?)?|merci|suivante?|autre|encore"
    r"|gracias|siguiente|otr[oa]|más)\b",
    r"(?:obrigad[oa]|próxim[oa]|outr[oa]|mais|grazie|altr[oa]|спасибо|ещ[её]|дальше|следующ\w+)\b",
    r"谢谢|继续|再来|下一|另一|ありがとう|続き|次の|もう一つ|他の|감사|고마워|계속|다음|하나 더",
)
