"""Words that say nothing of a text's subject. Those under three letters need no listing.

In a language that is missing here, texts look more alike than they are: drift is then missed, not invented.
"""

from typing import Final

_LISTS = {
    "English": """
        about above across after again against all along already also although always among and another any
        anything are around because been before being below between both but can cannot could did didn does
        doesn doing don down during each either else even ever every few for from further get had has have
        having her here him his how however into isn its itself just let like made make many may might more
        most much must need nor not now off often once one only onto other others our out over own per please
        rather really same shall she should since some something still such than that the their them then
        there therefore these they this those though through thus too under until upon use used using very
        via was way well were what when where whether which while who whom whose why will with within without
        would yes yet you your yours""",
    "German": """
        aber alle allen aller alles als also andere anderen auch auf aus bei beim bin bis bitte dabei dadurch
        daher damit dann das dass dein deine dem den denn der des dich die dies diese diesem diesen dieser
        dieses dir doch durch ein eine einem einen einer eines einige etwas für gegen gibt habe haben hat
        hatte hier ich ihm ihn ihnen ihr ihre ihrem ihren ihrer immer indem ist jede jeden jeder jedoch jetzt
        kann kannst kein keine können könnte machen man mehr mein meine mich mir mit muss müssen nach nicht
        noch nun nur oder ohne schon sehr sein seine seinen seiner sich sie sind soll sollte sondern sowie
        über und uns unter viele vom von vor während war waren warum was weil welche welcher wenn wer werden
        wie wir wird wurde wurden würde zum zur zwischen""",
    "French": """
        afin ainsi alors après aussi autre autres aux avant avec avez avoir bien cela celle celui cependant
        ces cet cette chaque chez comme comment dans des donc dont elle elles encore entre est était été êtes
        être faire fait ils les leur leurs lors lorsque lui mais même mes moi moins mon nos notre nous ont
        par parce pas peut peuvent plus pour pourquoi pouvez quand que quel quelle quelles quelques quels qui
        sans sera ses soit son sont sous suis sur tous tout toute toutes très une vers veuillez voici vos
        votre vous également""",
    "Spanish": """
        algo antes aquí así cada como cómo con cual cuál cuando del desde después donde ella ellos entre esa
        ese eso esta está están estas este esto estos favor fue hacer han hasta hay las los más mucho muy nos
        otra otro para pero por porque puede pueden puedes qué ser sin sobre sus también tiene todo todos una
        uno unos usted""",
    "Portuguese": """
        ainda aos até com como das depois dos ela ele eles essa esse estão foi isso isto mas mesmo muito não
        nas onde pela pelo pode podem qual quando são sem seu seus sua suas também tem uma você""",
    "Italian": """
        agli alla alle anche che chi come cosa dal dalla degli dei della delle dopo essere gli hanno loro
        molto negli nel nella non ogni perché più può quale quando quello questa questi questo senza sono sua
        sul sulla suo tra tutti tutto""",
    "Dutch": """
        aan bij dan dat deze dit door een geen hebben heeft het hij hoe hun kan kunnen maar meer met naar niet
        nog omdat ook tot uit van veel voor waar wat wel welke worden wordt zij zijn zou""",
    "Russian": """
        без более будет будут был была были было быть вам вас ваш ваша ваши весь вот все всё всех где даже для
        его если есть еще ещё или как какие какой каждый когда которая которое которые который которых кто
        либо между меня мне могут может можете можно над нас него нет них однако она они оно очень перед под
        пожалуйста после почему поэтому при про свои своих свой свою себя так такие таким также теперь того
        тоже только том уже чем через что чтобы эта эти этих это этого этой этом этот является""",
}

_COURTESY = """
    thank thanks hello hey goodbye bye welcome sorry okay sure glad happy help assist feel free know
    danke hallo merci bonjour gracias hola obrigado grazie ciao спасибо привет"""

BY_LANGUAGE: Final = {language: frozenset(words.split()) for language, words in _LISTS.items()}
FUNCTION_WORDS: Final = frozenset(_COURTESY.split()).union(*BY_LANGUAGE.values())
FUNCTION_CHARACTERS: Final = (
    "的了是在和与與或及也都就而但我你您他她它们們这這那个個些吗嗎呢吧啊请請把被之其以为為有不一"
)
"""The same for Chinese. Japanese writes such words in hiragana."""
