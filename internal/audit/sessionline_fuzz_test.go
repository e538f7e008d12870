package audit

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/sessions"
)

func FuzzASessionLineIsEncodedLikeAnyOther(f *testing.F) {
	for i, text := range []string{"", "alice", `"`, `\`, "<", ">", "&", "\n", "\x7f", "é\u2028", "\xff"} {
		f.Add(text, int64(i*i*i*i*i*i*i*i*i*700))
	}
	f.Fuzz(func(t *testing.T, text string, number int64) {
		session := &sessions.Session{ID: 7}
		for field, value := range reflect.ValueOf(&session.Subject).Elem().Fields() { // so that a new field cannot be forgotten
			if text != "" {
				value.SetString(field.Name + text)
			}
		}
		log, now, lasted := &Log{replica: text, instance: "i"}, time.Now(), time.Duration(number)
		line := sessionLine{event: format.Cut, session: session, lasted: lasted, reason: text, change: text, author: text}
		same := format.Line{
			Time: now.UTC(), Event: format.Cut, ID: 7, Subject: session.Subject.Printable(), Seconds: lasted.Round(time.Microsecond).Seconds(),
			Reason: sessions.Clip(text), Change: text, Author: sessions.Clip(text), Replica: text, Instance: "i",
		}
		if text != "" {
			line.traffic = &sessions.Traffic{Sent: number}
			same.Traffic, same.AuthorFrom = line.traffic, format.Caller
		}
		want, err := json.Marshal(same)
		if got := string(log.encodeSession(&line, now)) + "}"; err != nil || got != string(want) {
			t.Errorf("got  %s\nwant %s (%v)", got, want, err)
		}
	})
}
