package record

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
)

// A Sealed is a record as it is stored.
type Sealed struct {
	Name string `json:"name"`
	// UID is chosen by the storage when the object is made, and so differs for a copy of a deleted one.
	UID     string `json:"uid"`
	Payload string `json:"payload"`
	Seal    string `json:"seal"`
}

// A Key seals records with HMAC-SHA256, and encrypts their refresh tokens with AES-GCM.
type Key struct {
	mac  []byte
	aead cipher.AEAD
}

// NewKey derives a Key from a secret that only the gateway's replicas have. The derivation must never change.
func NewKey(secret []byte) (*Key, error) {
	const size = 32
	if len(secret) < size {
		return nil, errors.New("the gateway's identity has no key from which to derive the key of its records")
	}
	keys, err := hkdf.Key(sha256.New, secret, nil, "postern records 1", 2*size)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(keys[size:])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &Key{mac: keys[:size], aead: aead}, err
}

// Seal returns a record in the form to store in the object with that name and UID.
func (k *Key) Seal(name, uid string, r Record) Sealed {
	r.Version = Version
	payload, _ := json.Marshal(r) // its claims were decoded from JSON, and nothing else can fail
	s := Sealed{Name: name, UID: uid, Payload: string(payload)}
	s.Seal = k.sealOf(s)
	return s
}

func (k *Key) sealOf(s Sealed) string {
	mac := hmac.New(sha256.New, k.mac)
	_, _ = fmt.Fprintf(mac, "%q %q %s", s.Name, s.UID, s.Payload) // a hash never fails
	return hex.EncodeToString(mac.Sum(nil))
}

// The errors of Open.
var (
	ErrUnsealed = errors.New("the record has no seal")
	ErrBadSeal  = errors.New("the record's seal is not valid: it was edited, copied or made again, or the gateway's host key has changed")
)

// Open returns a record if its seal is valid.
func (k *Key) Open(s Sealed) (*Record, error) {
	if s.Seal == "" {
		return nil, ErrUnsealed
	}
	if !hmac.Equal([]byte(s.Seal), []byte(k.sealOf(s))) {
		return nil, ErrBadSeal
	}
	return Decode(s.Payload)
}

// Encrypt returns a refresh token in the form to store in the named record.
func (k *Key) Encrypt(name, token string) []byte {
	return k.aead.Seal(nil, nil, []byte(token), []byte(name))
}

// Decrypt undoes Encrypt.
func (k *Key) Decrypt(name string, encrypted []byte) (string, error) {
	token, err := k.aead.Open(nil, nil, encrypted, []byte(name))
	return string(token), err
}
