package signin

import (
	"fmt"
	"strings"

	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/record"
)

// maxRecordsPerIssuer bounds the records of all users of one issuer, so that it cannot use up the room of another.
const maxRecordsPerIssuer = 20_000

// checkRoom refuses a further record past the limits. Concurrent sign-ins may exceed them slightly.
func (s *Service) checkRoom(name string, next *record.Record) error {
	if s.records.Get(name) != nil {
		return nil
	}
	issuerName, user := next.Owner()
	ofIssuer, ofUser := 0, 0
	for _, held := range s.records.All() {
		if held.Record == nil || held.Request() != nil {
			continue
		}
		itsIssuer, itsUser := held.Record.Owner()
		if itsIssuer == issuerName {
			ofIssuer++
		}
		// A job needs a mark and a sign-in, so each type has its own count.
		if strings.EqualFold(itsUser, user) && (held.Record.Mark == nil) == (next.Mark == nil) {
			ofUser++
		}
	}
	switch {
	case ofUser >= s.conf.MaxPerUser:
		metrics.Limited.WithLabelValues("sign_ins").Inc()
		return fmt.Errorf("%s is at the limit of sign-ins, which is %d (log out with another key, or see --max-sign-ins-per-user)",
			user, s.conf.MaxPerUser)
	case ofIssuer >= maxRecordsPerIssuer:
		metrics.Limited.WithLabelValues("sign_ins").Inc()
		return fmt.Errorf("the issuer %s is at the limit of records, which is %d", issuerName, maxRecordsPerIssuer)
	}
	return nil
}
