package passwd

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/router/access/lines"
)

// Made by mosquitto_passwd 2.0.11.
const mosquittos = `seven:$7$101$YtNsvZFJiwguwXmQ$uc39ySSI4mQCl6sntEYxKXSEIGEf1VtrU2uRtY+XD4Wj0FQd1LKGsPKkBB3PWUUUYwrxosgG8VjtxPUgoPB2rg==
six:$6$DEYe1X2awO/L0cr1$Flk5VFha7FWh5f9cO0fv/A51OmWQf67MtuW1jgvji0494RXxWYYNr3FUM4D7NfHYxFhfmXSpLlWSENSNIv+GqQ==
`

func mustParse(t *testing.T, text string) map[string]Hash {
	t.Helper()
	hashes, err := Parse(text, lines.Check)
	if err != nil {
		t.Fatal(err)
	}
	return hashes
}

func TestMosquittosHashesMatchOnlyTheirPasswords(t *testing.T) {
	for _, text := range []string{mosquittos, "# note\r\n\r\n" + strings.ReplaceAll(mosquittos, "\n", " \r\n"), strings.TrimSpace(mosquittos)} {
		hashes := mustParse(t, text)
		for name, password := range map[string]string{"seven": "sevén pw", "six": "six:pw"} {
			if h := hashes[name]; !h.Matches([]byte(password)) || h.Matches([]byte(password+"x")) || h.Matches(nil) {
				t.Errorf("%s is checked wrongly", name)
			}
		}
	}
}

func TestAPasswordEndsAtAZeroByteAsInMosquitto(t *testing.T) {
	hashes := mustParse(t, mosquittos)
	for name, password := range map[string]string{"seven": "sevén pw", "six": "six:pw"} {
		h := hashes[name]
		if !h.Matches([]byte(password+"\x00")) || !h.Matches([]byte(password+"\x00rest")) || h.Matches([]byte("\x00"+password)) {
			t.Errorf("%s is checked wrongly", name)
		}
	}
	if h := New([]byte("a\x00b")); !h.Matches([]byte("a\x00b")) || h.Matches([]byte("a\x00c")) {
		t.Error("a password that was set with a zero byte is checked wrongly")
	}
}

func TestMistakesAreNamedByLineAndNotShown(t *testing.T) {
	first, _, _ := strings.Cut(mosquittos, "\n")
	for line, want := range map[string]string{
		"bob:hunter2":        "not a $6$ or $7$ hash",
		"hunter2":            "expected NAME:HASH",
		first:                "same account",
		"b" + first[:60]:     "cut short",
		"bob:$7$0$AAAA$AAAA": "rounds",
	} {
		_, err := Parse(mosquittos+line, lines.Check)
		if err == nil || !strings.HasPrefix(err.Error(), "line 3: ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestEditTouchesOneLine(t *testing.T) {
	h := New([]byte("new"))
	text, found := Edit("# note\n"+strings.TrimSpace(mosquittos), "eight", &h)
	if found || !strings.HasPrefix(text, "# note\n"+mosquittos) || !mustParse(t, text)["eight"].Matches([]byte("new")) {
		t.Fatalf("after adding:\n%s", text)
	}
	if text, found = Edit(text, "six", &h); !found || mustParse(t, text)["six"] != h {
		t.Fatalf("after replacing:\n%s", text)
	}
	if text, found = Edit(text, "seven", nil); !found || len(mustParse(t, text)) != 2 || strings.Contains(text, "seven") {
		t.Fatalf("after removing:\n%s", text)
	}
}

// The exchange is RFC 7677's, whose password is "pencil".
func TestVerifierLineIsVersion1(t *testing.T) {
	first, _, _ := strings.Cut(mosquittos, "\n")
	name, hash, _ := strings.Cut(strings.TrimSpace(first), ":")
	fields := strings.Split(hash, "$")
	line := "#scram1 " + name + ":" + fields[len(fields)-2] +
		"$4096$W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=$wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=$$$$\r\n"
	v, ok := mustParse(t, line+mosquittos)[name].Verifier(SHA256)
	const nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
	exchange := "n=user,r=rOprNGfwEbeRWgbNEkqO,r=" + nonce + ",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096,c=biws,r=" + nonce
	proof, _ := base64.StdEncoding.DecodeString("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
	if signature, proven := v.Verify(exchange, proof); !ok || !proven || encode(string(signature)) != "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=" {
		t.Errorf("found %v, proven %v, signature %q", ok, proven, signature)
	}
	if _, proven := v.Verify(exchange+"x", proof); proven {
		t.Error("the proof holds for another exchange")
	}
}

func TestVerifiersLapseWhenAnotherToolChangesThePassword(t *testing.T) {
	old, _ := Edit("", "bob", new(New([]byte("old"))))
	changed, _ := Edit("", "bob", new(New([]byte("new"))))
	_, comment, _ := strings.Cut(old, "\n")
	entry, _, _ := strings.Cut(changed, "\n")
	if _, ok := mustParse(t, entry+"\n"+comment)["bob"].Verifier(SHA512); ok || !strings.HasPrefix(comment, "#") {
		t.Errorf("the old password still opens the account, or this is no comment: %s", comment)
	}
	if text, _ := Edit(old, "bob", nil); text != "" {
		t.Errorf("after removing the account: %s", text)
	}
}

func TestLineEndsHideNoAccount(t *testing.T) {
	clean, _ := Edit("# accounts\n", "press", new(New([]byte("one"))))
	clean, _ = Edit(clean, "mes", new(New([]byte("two"))))
	want, _ := Parse(clean, lines.Check)
	for _, end := range []string{"\r", "\r\n", "\r\r\n", "\n\ufeff"} {
		saved := strings.ReplaceAll(clean, "\n", end)
		if got, err := Parse(saved, lines.Check); err != nil || len(got) != 2 || got["mes"] != want["mes"] {
			t.Errorf("%q: %d accounts, %v", end, len(got), err)
		}
		edited, found := Edit(saved, "press", nil)
		if got, err := Parse(edited, lines.Check); !found || err != nil || len(got) != 1 || got["mes"] != want["mes"] {
			t.Errorf("%q: removing one account left %d, %v", end, len(got), err)
		}
	}
	if _, err := Parse(strings.Replace(clean, "press", "M\xfcller", 1), lines.Check); err == nil || !strings.Contains(err.Error(), "line 2: it is not UTF-8") {
		t.Error(err)
	}
}
