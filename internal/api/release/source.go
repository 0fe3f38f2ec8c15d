package release

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"imgbuild/internal/text/problem"
)

// stallTimeout ends a transfer that has stopped. One that is only slow may take any time.
const stallTimeout = time.Minute

// Source is where a repository is read from: a folder, or an http or https URL.
type Source string

// IsURL tells the two kinds apart.
func (s Source) IsURL() bool { return strings.Contains(string(s), "://") }

// ParseURL checks a repository's URL. It is shown on Nodes and consoles, and so may hold no secret.
func ParseURL(text string) (Source, error) {
	address, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https":
		return "", problem.New("that is no URL of a repository", "write it as http://HOST:PORT/PATH or https://HOST/PATH")
	case address.User != nil || address.RawQuery != "" || address.Fragment != "":
		return "", errors.New("a repository's URL takes no password and no query: releases are signed, so serve them openly")
	}
	return Source(strings.TrimRight(strings.TrimSuffix(address.String(), "/"+IndexFile), "/")), nil
}

// ParseSource takes a URL, or a repository's folder, its index or a stick that holds one.
func ParseSource(text string) (Source, error) {
	if Source(text).IsURL() {
		return ParseURL(text)
	}
	if filepath.Base(text) == IndexFile {
		text = filepath.Dir(text)
	}
	if _, err := os.Stat(filepath.Join(text, StickDir, IndexFile)); err == nil {
		text = filepath.Join(text, StickDir)
	}
	return Source(text), nil
}

// Index reads the index, and verifies no signature.
func (s Source) Index(ctx context.Context) (Index, error) {
	file, _, err := s.Open(ctx, IndexFile, 0)
	if err != nil {
		return Index{}, err
	}
	defer file.Close()
	index, err := ReadIndex(file)
	if err != nil {
		return index, fmt.Errorf("%s: %w", s, err)
	}
	return index, nil
}

// Open reads a file from offset, or from its start if the server cannot skip. It returns where it
// begins. A file that the source lacks is fs.ErrNotExist.
func (s Source) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, int64, error) {
	if s.IsURL() {
		return s.get(ctx, name, offset)
	}
	path := filepath.Join(string(s), name)
	// Opening a pipe would wait for a writer.
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.Mode().IsRegular() {
		return nil, 0, s.lacks(name)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, offset, nil
}

func (s Source) lacks(name string) error {
	return absence(fmt.Sprintf("%s has no %s: name the whole folder that 'imgbuild release create' wrote", s, name))
}

type absence string

func (a absence) Error() string        { return string(a) }
func (a absence) Is(target error) bool { return target == fs.ErrNotExist }

func (s Source) get(ctx context.Context, name string, offset int64) (io.ReadCloser, int64, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	body := &watchedBody{cancel: cancel, stall: time.AfterFunc(stallTimeout, func() { cancel(errors.New("no answer for a minute")) })}
	// Some object stores read a plus sign as a space.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(s)+"/"+strings.ReplaceAll(name, "+", "%2B"), nil)
	if err != nil {
		return nil, 0, errors.Join(err, body.Close())
	}
	request.Close = true
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	if name == IndexFile { // The one file that changes.
		request.Header.Set("Cache-Control", "no-cache")
	}
	response, err := clientFor(request).Do(request) //nolint:bodyclose // body does
	if err != nil {
		for errors.Unwrap(err) != nil { // The innermost has no port that differs each time.
			err = errors.Unwrap(err)
		}
		return nil, 0, errors.Join(problem.Errorf("cannot reach %s (%w)", s, err).WithRemedy("check the network, and that the server is up"), body.Close())
	}
	body.ReadCloser = response.Body
	switch code := response.StatusCode; code {
	case http.StatusOK:
		return body, 0, nil
	case http.StatusPartialContent:
		return body, offset, nil
	case http.StatusNotFound, http.StatusRequestedRangeNotSatisfiable:
		err = s.lacks(name)
	default:
		err = problem.Errorf("%s answers %d %s for %s", s, code, http.StatusText(code), name).WithRemedy("check the server")
	}
	_ = body.Close()
	return nil, 0, err
}

type watchedBody struct {
	io.ReadCloser
	stall  *time.Timer
	cancel context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.stall.Reset(stallTimeout)
	return b.ReadCloser.Read(p)
}

func (b *watchedBody) Close() error {
	b.stall.Stop()
	defer b.cancel(nil)
	if b.ReadCloser == nil {
		return nil
	}
	return b.ReadCloser.Close()
}
