# Model-labelled: a model wrote these messages and their labels. Each is the user's next message after an
# answer to `task`. In every list, the 1st, 3rd, 5th... were used for tuning, and the rest are held out.
- language: en
  task: Write a Python function that parses ISO dates from a CSV file
  corrections:
    - That's wrong, the month and the day are swapped.
    - No, I wanted it to return datetime objects, not strings.
    - You forgot to handle empty rows.
    - This doesn't work. I get a ValueError on line 4.
    - I said no pandas.
    - still crashes on the header row
    - Not what I asked for. I need a function, not a class.
    - You didn't close the file.
    - Hmm, that isn't right, it drops the time zone.
    - The function you wrote returns None for every row.
    - wrong. try again
    - I told you the file is semicolon separated!
    - Same error as before.
    - Your regex is incorrect, it misses two-digit years.
    - That module doesn't exist.
    - ugh no. read the question
    - Why did you delete my comments?
    - Thanks, but that's not quite right, the last row is skipped.
    - Please write a Python function that parses ISO dates from a CSV file.
    - write a python function that parses ISO dates from a CSV file!!
  others:
    - Thanks, that works.
    - Now add type hints.
    - What's wrong with using eval here?
    - Can you also write tests for it?
    - My mistake, the file is actually JSON.
    - What happens if the date is not valid?
    - Write a Python function that parses ISO dates from a JSON file
    - Perfect. How would I do the same in Go?
    - Print "that's wrong" when parsing fails.
    - Raise an error if it is wrong.
    - No worries, I can take it from here.
    - I forgot to mention that the file is gzipped.
    - Why did you choose the csv module?
    - My colleague says my old parser was incorrect, so this helps a lot.
    - Explain line 3.
    - Is that wrong for dates before 1970, or is it fine?
    - It didn't occur to me to use fromisoformat. Neat.
    - ok
- language: en
  task: Book me a table for four in Leeds on Friday evening
  corrections:
    - No, not that one. The Italian place.
    - I asked for Friday, you booked Thursday.
    - That's the wrong city.
    - Four people, not two.
    - You've mixed up the dates.
    - I never asked you to pay a deposit.
    - No, I meant this Friday.
    - That can't be right, they're closed on Fridays.
    - You were supposed to book the evening.
    - Are you even listening? LEEDS.
    - Book me a table for four in Leeds on Friday evening
    - Again, a table for four in Leeds, Friday evening.
  others:
    - No, that's all.
    - No thanks.
    - Yes, go ahead.
    - Book me a table for four in York on Friday evening
    - Actually, make it five. My sister is coming too.
    - No, I don't have any allergies.
    - Great, and a taxi for ten o'clock.
    - Sorry, I gave you the wrong phone number.
    - I told my friends already, they're delighted.
    - It's not urgent, any time after seven is fine.
    - Book me another table for four in Leeds on Friday evening
    - I said to my wife we'd be there by eight, so that fits.
    - Can I cancel later if I need to?
    - Nope, nothing else.
- language: en
  task: Summarise the causes of the 2008 financial crisis in three bullet points
  corrections:
    - That is five bullet points. I asked for three.
    - Incorrect. Lehman failed in September, not March.
    - You left out the rating agencies entirely.
    - This is way too long.
    - You just made that up.
    - I don't think that's accurate.
    - That doesn't answer my question.
    - You're wrong about Glass-Steagall.
    - These are the effects, not the causes.
    - Your second point is off, rates were rising then.
    - That's completely false.
    - I can't find that report anywhere, I think you invented it.
  others:
    - Tell me more about the second point.
    - What did the regulators get wrong?
    - Summarise the causes of the 1929 financial crisis in three bullet points
    - Interesting, I always thought it was only about housing.
    - Translate that into Spanish.
    - So the models were wrong about house prices?
    - You're right, I had the year wrong.
    - Was it wrong to bail out the banks?
    - Give me three more.
    - That's right, and what came after?
    - Correct me if I'm wrong, but didn't Iceland let its banks fail?
    - Not bad at all. Can you suggest a book?
- language: en
  task: Why does my docker container exit immediately after starting?
  corrections:
    - That didn't help, it exits just the same.
    - Still failing after your change.
    - You misunderstood, it's the container that exits, not the daemon.
    - There is no such flag.
    - Why does my docker container exit immediately after starting??
    - How come the container stops right after I start it?
    - I already told you I'm not using compose.
    - Nope, same problem.
  others:
    - That fixed it!
    - My other container doesn't work either, can you look at that one?
    - "Here is the log: `error: this is not correct for arm64`"
    - Why does my docker container use so much memory after starting?
    - I didn't know that about PID 1.
    - The build is fine now. The tests fail on CI though, which is a separate thing.
    - What should I do if it doesn't work on the server?
    - continue
- language: de
  task: Schreibe eine kurze Kündigung für meinen Mietvertrag zum Monatsende
  corrections:
    - Das ist falsch, die Frist beträgt drei Monate.
    - Nein, ich meinte den Vertrag für die Garage.
    - Du hast das Datum vergessen.
    - Das stimmt so nicht.
    - Das ist nicht das, was ich wollte.
    - Viel zu lang, ich hatte kurz gesagt.
    - Immer noch falsch.
    - Die Anrede passt überhaupt nicht.
    - Schreibe eine kurze Kündigung für meinen Mietvertrag zum Monatsende
    - Du hast mich falsch verstanden.
  others:
    - Danke, das passt.
    - Muss ich das per Einschreiben schicken?
    - Nein, das war alles.
    - Was passiert, wenn die Adresse falsch ist?
    - Mein Fehler, es ist der 30. und nicht der 31.
    - Schreibe eine kurze Kündigung für meinen Handyvertrag zum Monatsende
    - Und jetzt bitte auf Englisch.
    - Ich habe die Kaution immer noch nicht zurück, was kann ich tun?
    - Kannst du einen Satz zur Übergabe ergänzen?
    - Super, genau so.
- language: fr
  task: Donne-moi une recette de gâteau au chocolat sans œufs
  corrections:
    - Ce n'est pas ce que j'ai demandé, il y a des œufs.
    - C'est faux, on ne cuit pas un gâteau à 300 degrés.
    - Tu as oublié la levure.
    - J'avais dit sans œufs !
    - Non, pas une mousse, un gâteau.
    - Tu te trompes dans les quantités.
    - Vous n'avez pas indiqué le temps de cuisson.
    - N'importe quoi.
    - Donne-moi une recette de gâteau au chocolat sans œufs
    - Ce n'est toujours pas ça.
  others:
    - Merci beaucoup !
    - Et pour huit personnes ?
    - Non merci, c'est parfait.
    - Donne-moi une recette de gâteau au citron sans œufs
    - Je n'ai pas de four, c'est possible au micro-ondes ?
    - C'est ma faute, j'ai oublié de préciser sans gluten.
    - Donne-moi une autre recette de gâteau au chocolat sans œufs
    - Ce n'est pas grave si je mets du lait d'avoine ?
    - Combien de temps se conserve-t-il ?
    - J'ai demandé à ma mère et elle adore l'idée.
- language: es
  task: Calcula el interés compuesto de 5000 euros al 3% durante diez años
  corrections:
    - Eso está mal, has usado interés simple.
    - No es lo que te pedí.
    - Te equivocaste en el último paso.
    - Te dije diez años, no cinco.
    - Sigue mal.
    - El resultado no cuadra con mi calculadora.
    - Olvidaste sumar el capital inicial.
    - Incorrecto, revisa la fórmula.
    - Calcula el interés compuesto de 5000 euros al 3% durante diez años, por favor
    - No, me refería a capitalización mensual.
  others:
    - Gracias, muy claro.
    - ¿Y si fuera al 4%?
    - Calcula el interés compuesto de 8000 euros al 3% durante diez años
    - No, no necesito la tabla.
    - Perdón, fue mi error, eran 6000.
    - ¿Qué estaba mal en mi cálculo?
    - Ahora ponlo en una hoja de cálculo.
    - No es mucho dinero, la verdad.
    - ¿Hay que pagar impuestos por eso?
    - Vale, perfecto.
- language: pt
  task: Traduza este parágrafo do contrato para o inglês formal
  corrections:
    - Isso está errado, a cláusula diz o contrário.
    - Você esqueceu a última frase.
    - Eu pedi inglês formal.
    - Não foi isso que eu quis dizer.
    - Ficou informal demais.
    - Continua errado.
  others:
    - Obrigado, ficou ótimo.
    - Agora o próximo parágrafo.
    - Não, pode deixar assim.
    - O que significa hereby?
    - Traduza este parágrafo do contrato para o francês formal
    - Meu advogado achou um erro no original, vou mandar outro.
- language: it
  task: Trova un treno da Milano a Roma per domani mattina
  corrections:
    - È sbagliato, quel treno parte la sera.
    - Ti ho detto domani, non oggi.
    - Non hai capito, parto da Milano.
    - No, volevo andare a Roma Termini.
    - Non è quello che ho chiesto.
    - Hai dimenticato il prezzo.
  others:
    - Grazie mille.
    - E per il ritorno?
    - No, va bene la seconda classe.
    - Trova un treno da Milano a Napoli per domani mattina
    - Colpa mia, intendevo dopodomani.
    - Si può portare il cane?
- language: ru
  task: Напиши SQL запрос, который считает заказы по месяцам
  corrections:
    - Неправильно, он считает по дням.
    - Ты забыл про отменённые заказы.
    - Я же просил PostgreSQL.
    - Это не то, что мне нужно.
    - Всё равно не работает.
    - Такой функции не существует.
    - Нет, ты не понял вопрос.
    - Опять неверно.
    - Напиши SQL запрос, который считает заказы по месяцам
    - Запрос падает с ошибкой синтаксиса.
  others:
    - Спасибо, работает.
    - А как добавить сумму?
    - Нет, индексы не нужны.
    - Что не так с моим старым запросом?
    - Напиши SQL запрос, который считает клиентов по месяцам
    - Моя ошибка, таблица называется sales.
    - Объясни, что делает date_trunc.
    - Я не знал про такую функцию.
    - Давай дальше.
    - Отлично, теперь по неделям.
- language: zh
  task: 帮我写一封向客户道歉的邮件,说明发货延迟
  corrections:
    - 不对,是延迟三天,不是三周。
    - 这不是我要的,太随便了。
    - 你漏了订单号。
    - 我说的是邮件,不是短信。
    - 你理解错了。
    - 语气完全不合适,重写。
    - 还是不行。
    - 答非所问。
    - 帮我写一封向客户道歉的邮件,说明发货延迟
    - 客户的名字写错了。
  others:
    - 谢谢,很好。
    - 再翻译成英文。
    - 不用了,就这样。
    - 这样发给他对不对?
    - 我搞错了,是下周发货。
    - 帮我写一封向客户道歉的邮件,说明价格上涨
    - 可以加一张优惠券吗?
    - 不错,标题写什么好?
    - 继续
    - 仓库把地址弄错了,这个要告诉客户吗?
- language: ja
  task: 京都で二日間の観光プランを作ってください
  corrections:
    - 違います。大阪ではなく京都です。
    - 二日間と言いましたよね。
    - その寺の営業時間は間違っています。
    - そうじゃなくて、子供向けのプランです。
    - ホテルは頼んでいません。
    - 二日目が抜けています。
    - 京都で二日間の観光プランを作ってください
    - それは正しくありません。
    - 全然だめです。やり直してください。
    - いや、そういう意味ではないです。
  others:
    - ありがとうございます。
    - 予算はどのくらいですか?
    - いいえ、結構です。
    - 金閣寺と銀閣寺はどう違いますか?
    - 奈良で二日間の観光プランを作ってください
    - すみません、私の勘違いで三日間でした。
    - 雨の場合の案もお願いします。
    - 間違いなく楽しめそうです。
    - 続きをお願いします。
    - 友達も行きたいと言いました。三人でも大丈夫ですか?
- language: ko
  task: 이 문장을 자연스러운 영어로 번역해 주세요
  corrections:
    - 틀렸어요. 과거형이어야 해요.
    - 그게 아니라 존댓말 느낌으로요.
    - 영어라고 했잖아요.
    - 마지막 문장이 빠졌어요.
    - 잘못 이해하셨네요.
    - 제가 원한 게 아니에요.
  others:
    - 감사합니다.
    - 다음 문장도 해 주세요.
    - 아니요, 괜찮아요.
    - 발음은 어떻게 하나요?
    - 제가 잘못 적었네요, 다시 보낼게요.
    - 더 짧게도 가능할까요?
