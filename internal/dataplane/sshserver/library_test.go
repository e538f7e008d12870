package sshserver

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/broker/brokertest"
)

// These tests fail if golang.org/x/crypto/ssh changes the text of an error that the server has to recognise.

func TestOnlyADisconnectByTheApplicationIsALogout(t *testing.T) {
	const protocolError, byApplication = 2, 11
	for reason, want := range map[uint32]bool{protocolError: false, byApplication: true} {
		payload := ssh.Marshal(struct {
			Reason            uint32 `sshtype:"1"`
			Message, Language string
		}{Reason: reason})
		const padding = 6
		wire := binary.BigEndian.AppendUint32([]byte("SSH-2.0-test\r\n"), uint32(1+len(payload)+padding))
		wire = slices.Concat(wire, []byte{padding}, payload, make([]byte, padding))

		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, near) }()
		go func() { _, _ = near.Write(wire) }()
		conf := &ssh.ServerConfig{NoClientAuth: true}
		conf.AddHostKey(brokertest.NewTable().Key)
		_, _, _, err := ssh.NewServerConn(far, conf)
		if err == nil || errors.Is(err, io.EOF) || isLogout(err) != want {
			t.Errorf("reason %d gives %v, for which isLogout should be %t", reason, err, want)
		}
	}
}

func TestAServiceRequestInPlaceOfAnAuthenticationRequestIsRecognised(t *testing.T) {
	serviceRequest := ssh.Marshal(struct {
		Service string `sshtype:"5"`
	}{"ssh-userauth"})
	var authenticationRequest struct {
		User string `sshtype:"50"`
	}
	if err := ssh.Unmarshal(serviceRequest, &authenticationRequest); err == nil || !strings.HasPrefix(err.Error(), repeatedService) {
		t.Errorf("got %v", err)
	}
}
