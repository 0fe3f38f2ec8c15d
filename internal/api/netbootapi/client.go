package netbootapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	requestTimeout = time.Minute
	// maxAnswerSize is well above the largest config that a disk can embed.
	maxAnswerSize = 128 << 20
)

// ErrRefused is an answer that asking again will not change.
var ErrRefused = errors.New("the server refuses")

// Client is a machine's side.
type Client struct {
	// URL has no path.
	URL  string
	HTTP *http.Client
}

// Claim asks once.
func (c Client) Claim(ctx context.Context, claim Claim) (answer Answer, err error) {
	text, err := post(ctx, c, ClaimPath, claim)
	if err == nil {
		err = json.Unmarshal(text, &answer)
	}
	return answer, err
}

// Report tells the server once.
func (c Client) Report(ctx context.Context, report Report) error {
	_, err := post(ctx, c, ReportPath, report)
	return err
}

func post[T any](ctx context.Context, c Client, path string, message T) ([]byte, error) {
	body, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswerSize))
	switch response.StatusCode / 100 {
	case 2:
		return text, err
	case 4:
		return nil, fmt.Errorf("%w: %.200s", ErrRefused, bytes.TrimSpace(text))
	}
	return nil, fmt.Errorf("the server answers with status %d: %.200s", response.StatusCode, bytes.TrimSpace(text))
}
