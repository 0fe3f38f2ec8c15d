package enrol

import (
	"bufio"
	"bytes"
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/sys/dial"
)

const (
	dialTimeout    = 10 * time.Second
	requestTimeout = time.Minute
	maxAnswerSize  = 256 << 10
)

// Client is one machine's side of the enrolment.
type Client struct {
	// Address is the HOST:PORT of the join URL.
	Address string
	Pins    []string
	// Device is an Ed25519 key or a TPMKey.
	Device crypto.Signer
	// Fleet may be nil.
	Fleet ed25519.PrivateKey
	// Dial may be nil.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Enrol asks once, and again if a TPM has to answer a challenge. An error other than ErrTPM means that no
// controller of the pinned cluster answered.
func (c Client) Enrol(ctx context.Context, facts Facts) (Answer, error) {
	var secret []byte
	sign := func(connection *tls.ConnectionState) (Request, error) {
		request, err := NewRequest(connection, facts, c.Device, c.Fleet)
		if request.TPM != nil {
			request.TPM.Secret = secret
		}
		return request, err
	}
	answer, err := c.Exchange(ctx, sign)
	key, inTPM := c.Device.(TPMKey)
	switch {
	case err != nil || !inTPM:
		return answer, err
	case answer.Challenge == nil && answer.Reason == ErrBadProof.Error():
		const remedy = "upgrade the control planes, and check that no proxy ends TLS in between"
		return Answer{Outcome: Refused, Reason: "the controller does not take a TPM's signature: " + remedy, Remedy: remedy}, nil
	case answer.Challenge == nil:
		return answer, nil
	}
	if secret, err = key.Activate(answer.Challenge.Credential, answer.Challenge.EncryptedSecret); err != nil {
		return Answer{}, fmt.Errorf("%w: %w", ErrTPM, err)
	}
	return c.Exchange(ctx, sign)
}

// Exchange sends the request that sign makes for a new connection.
func (c Client) Exchange(ctx context.Context, sign func(*tls.ConnectionState) (Request, error)) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if c.Dial == nil {
		c.Dial = dial.Within(dialTimeout)
	}
	plain, err := c.Dial(ctx, "tcp", c.Address)
	if err != nil {
		return Answer{}, err
	}
	defer plain.Close()
	context.AfterFunc(ctx, func() { _ = plain.SetDeadline(time.Now()) })

	connection := tls.Client(plain, clustertls.ClientConfig(c.Pins))
	if err := connection.Handshake(); err != nil {
		return Answer{}, err
	}
	request, err := sign(new(connection.ConnectionState()))
	if err != nil {
		return Answer{}, err
	}
	ca, err := clustertls.PinnedCA(connection.ConnectionState(), c.Pins)
	if err != nil {
		return Answer{}, err
	}
	answer, err := c.post(connection, request)
	answer.CAPin = joinfile.Pin(ca)
	return answer, err
}

func (c Client) post(connection net.Conn, request Request) (Answer, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return Answer{}, err
	}
	post, err := http.NewRequest(http.MethodPost, "https://"+c.Address+Path, bytes.NewReader(body))
	if err != nil {
		return Answer{}, err
	}
	post.Close = true
	post.Header.Set("Content-Type", "application/json")
	if err := post.Write(connection); err != nil {
		return Answer{}, err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(connection, maxAnswerSize)), post)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	var answer Answer
	if json.NewDecoder(response.Body).Decode(&answer) != nil || answer.Outcome == "" {
		return Answer{}, fmt.Errorf("the controller's answer (status %d) cannot be read", response.StatusCode)
	}
	return answer, nil
}
