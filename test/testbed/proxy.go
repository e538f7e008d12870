package testbed

import (
	"bufio"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"testing"
)

// Proxy describes a small SOCKS5 or HTTP CONNECT server that demands a password.
type Proxy struct {
	// Scheme is socks5 or http.
	Scheme         string
	User, Password string
	// AwaitGreeting holds the answer back until the target has spoken, and sends both in one
	// write. A client that buffers what it reads would lose the greeting.
	AwaitGreeting bool
	// Dial, if set, connects to the target in place of TryDial.
	Dial func(target string) (net.Conn, error)
}

// Start serves on loopback until the test ends, and returns the URL, credentials included.
func (p Proxy) Start(t testing.TB) *url.URL {
	t.Helper()
	server := Serve(t, Listen(t, "127.0.0.1:0"), p.serve)
	return &url.URL{Scheme: p.Scheme, User: url.UserPassword(p.User, p.Password), Host: server.Addr}
}

var errWrongPassword = errors.New("wrong password")

func (p Proxy) serve(client net.Conn) error {
	readRequest, answer := p.readSOCKS5, []byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0}
	if p.Scheme == "http" {
		readRequest, answer = p.readCONNECT, []byte("HTTP/1.1 200 Connection established\r\n\r\n")
	}
	fromClient := bufio.NewReader(client)
	addr, err := readRequest(fromClient, client)
	if err != nil {
		return err
	}
	if p.Dial == nil {
		p.Dial = TryDial
	}
	target, err := p.Dial(addr)
	if err != nil {
		return err
	}
	defer target.Close()
	if p.AwaitGreeting {
		greeting := make([]byte, 512)
		n, err := target.Read(greeting)
		if err != nil {
			return err
		}
		answer = append(answer, greeting[:n]...)
	}
	if _, err := client.Write(answer); err != nil {
		return err
	}
	sent := make(chan error)
	go func() { sent <- copyAndHalfClose(target, fromClient) }()
	return errors.Join(copyAndHalfClose(client, target), <-sent)
}

func copyAndHalfClose(dst net.Conn, src io.Reader) error {
	if _, err := io.Copy(dst, src); err != nil {
		dst.Close() // ends the other direction too
		return err
	}
	return dst.(*net.TCPConn).CloseWrite()
}

func (p Proxy) readCONNECT(r *bufio.Reader, w io.Writer) (target string, err error) {
	request, err := http.ReadRequest(r)
	if err != nil {
		return "", err
	}
	if request.Method != http.MethodConnect {
		return "", fmt.Errorf("the method is %s", request.Method)
	}
	if request.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(p.User+":"+p.Password)) {
		fmt.Fprint(w, "HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
		return "", errWrongPassword
	}
	return request.RequestURI, nil
}

// readSOCKS5 follows RFC 1928 and, for the password, RFC 1929.
func (p Proxy) readSOCKS5(r *bufio.Reader, w io.Writer) (target string, err error) {
	const byPassword, toIPv4, toIPv6 = 2, 1, 4
	// After a failure these yield zeros, and err keeps the cause.
	read := func(n byte) []byte {
		data := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(r, data)
		}
		return data
	}
	readCounted := func() []byte { return read(read(1)[0]) }
	reply := func(data ...byte) {
		if err == nil {
			_, err = w.Write(data)
		}
	}

	read(1) // the version
	if !slices.Contains(readCounted(), byPassword) {
		reply(5, 0xff)
		return "", errWrongPassword
	}
	reply(5, byPassword)
	read(1)
	if user, password := string(readCounted()), string(readCounted()); user != p.User || password != p.Password {
		reply(1, 1)
		return "", errWrongPassword
	}
	reply(1, 0)

	var host string
	switch read(4)[3] {
	case toIPv4:
		host = net.IP(read(net.IPv4len)).String()
	case toIPv6:
		host = net.IP(read(net.IPv6len)).String()
	default:
		host = string(readCounted())
	}
	port := binary.BigEndian.Uint16(read(2))
	return net.JoinHostPort(host, strconv.Itoa(int(port))), err
}
