package service

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzAnAcceptedOfferCanBeStoredAndHasOnlyPlainNames(f *testing.F) {
	f.Add([]byte(validOffer))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		offer, err := DecodeOffer(encoded)
		if err != nil {
			return
		}
		again, err := DecodeOffer(offer.Encode())
		if err != nil || !bytes.Equal(again.Encode(), offer.Encode()) {
			t.Fatalf("%+v is read back as %+v and %v", offer, again, err)
		}
		for _, offered := range offer.Services {
			if strings.ContainsAny(offered.Name+offered.Namespace, "./ \n") {
				t.Fatalf("%q is accepted as a name", offered.Origin())
			}
		}
	})
}
