package audit

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/sessions"
)

// A sessionLine has the fields of a format.Line that the beginning or the end of a session uses. Each stream writes two, so they are
// encoded without reflection. The bytes are those that encoding/json gives for the Line.
type sessionLine struct {
	event   string
	session *sessions.Session

	traffic                *sessions.Traffic
	lasted                 time.Duration
	reason, change, author string
}

// encodeSession is like encode.
func (l *Log) encodeSession(e *sessionLine, now time.Time) []byte {
	line := make(jsonObject, 0, 512)
	line = append(now.UTC().AppendFormat(append(line, `{"time":"`...), time.RFC3339Nano), '"')
	line = line.text("event", e.event)
	line = strconv.AppendUint(line.key("id"), e.session.ID, 10)
	line = line.subject(&e.session.Subject)
	if e.traffic != nil {
		line = strconv.AppendInt(line.key("bytesSent"), e.traffic.Sent, 10)
		line = strconv.AppendInt(line.key("bytesReceived"), e.traffic.Received, 10)
	}
	if lasted := e.lasted.Round(time.Microsecond); lasted != 0 {
		line = strconv.AppendFloat(line.key("seconds"), lasted.Seconds(), 'f', -1, 64)
	}
	line = line.text("reason", sessions.Clip(e.reason)).text("change", e.change)
	if e.author != "" {
		line = line.text("author", sessions.Clip(e.author)).text("authorFrom", string(format.Caller))
	}
	return line.text("replica", l.replica).text("instance", l.instance)
}

// A jsonObject has at least one field, and lacks its closing brace.
type jsonObject []byte

func (o jsonObject) subject(subject *Subject) jsonObject {
	s := subject.Printable()
	o = o.text("user", s.User).text("key", s.Key).text("source", s.Source).text("action", s.Action).text("target", s.Target)
	o = o.text("configMap", s.ConfigMap).text("issuer", s.Issuer).text("service", s.Service).text("address", s.Address)
	o = o.text("grant", s.Grant).text("grantee", s.Grantee).text("approval", s.Approval)
	return o.text("ca", s.CA).text("certID", s.CertID).text("certSerial", s.CertSerial)
}

func (o jsonObject) key(name string) jsonObject {
	return append(append(append(o, `,"`...), name...), `":`...)
}

// text adds a field, unless its value is empty.
func (o jsonObject) text(name, value string) jsonObject {
	switch {
	case value == "":
		return o
	case needsEscapes(value):
		quoted, _ := json.Marshal(value) // a string cannot fail
		return append(o.key(name), quoted...)
	}
	return append(append(append(o.key(name), '"'), value...), '"')
}

func needsEscapes(text string) bool {
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			return true
		}
	}
	return false
}
