package kubebin

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/download"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

const (
	releaseURL     = "https://dl.k8s.io/release"
	mirrorVariable = "IMGBUILD_KUBERNETES_MIRROR"

	maxChecksumFileSize = 4 << 10
	attempts            = 4
)

// firstRetryDelay doubles with each attempt.
var firstRetryDelay = 500 * time.Millisecond

// A checksum file holds the digest alone, or as sha256sum prints it.
var checksumPattern = regexp.MustCompile(`^\s*([0-9a-fA-F]{64})(\s|$)`)

// finalError is a failure that another attempt would only repeat.
type finalError struct{ error }

// release is the folder of one version's programs on the download server.
type release struct {
	client *http.Client
	folder *url.URL
}

func fromUpstream(ctx context.Context, c *cache.Cache, request Request, wanted []lock.Program) error {
	base, err := url.Parse(cmp.Or(os.Getenv(mirrorVariable), releaseURL))
	if err != nil || base.Host == "" || (base.Scheme != "https" && base.Scheme != "http") {
		return problem.Errorf("%s is not an http or https URL", mirrorVariable).WithRemedy("set it to the folder that holds v%s", request.Version)
	}
	r := release{
		client: &http.Client{Transport: download.NewTransport(), CheckRedirect: checkRedirect},
		folder: base.JoinPath("v"+request.Version, "bin", "linux", request.Arch),
	}
	defer r.client.CloseIdleConnections()
	return eachProgram(ctx, wanted, func(ctx context.Context, i int) error {
		program := &wanted[i]
		published, err := r.checksum(ctx, program.Name)
		if err != nil {
			return err
		}
		if program.SHA256 != "" && program.SHA256 != published {
			return notAsLocked(*program, r.describe(""), published)
		}
		program.SHA256 = published
		path, err := r.program(ctx, c, *program)
		if err != nil {
			return err
		}
		if err := checkProgram(path, program.Name, request); err != nil {
			return fmt.Errorf("%s %w", r.describe(program.Name), err)
		}
		return nil
	})
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	if len(earlier) >= 10 {
		return finalError{errors.New("the server redirects in a loop")}
	}
	if earlier[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return finalError{errors.New("the server redirects from HTTPS to plain HTTP")}
	}
	return nil
}

func (r release) checksum(ctx context.Context, name string) (digest string, err error) {
	err = r.get(ctx, name+".sha256", maxChecksumFileSize, func(body io.Reader) error {
		text, err := io.ReadAll(body)
		if err != nil {
			return err
		}
		match := checksumPattern.FindSubmatch(text)
		if match == nil {
			return finalError{errors.New("the answer is not a SHA-256 checksum")}
		}
		digest = strings.ToLower(string(match[1]))
		return nil
	})
	return digest, err
}

func (r release) program(ctx context.Context, c *cache.Cache, program lock.Program) (path string, err error) {
	if path, ok := c.Blob(program.SHA256); ok {
		return path, nil
	}
	err = r.get(ctx, program.Name, maxProgramSize, func(body io.Reader) error {
		_, err := c.PutBlob(body, program.SHA256)
		return err
	})
	path, _ = c.Blob(program.SHA256)
	return path, err
}

// get hands a file's content to use, and tries again after a failure that may pass.
func (r release) get(ctx context.Context, name string, limit int64, use func(body io.Reader) error) error {
	for attempt, delay := 1, firstRetryDelay; ; attempt, delay = attempt+1, 2*delay {
		err := r.getOnce(ctx, name, limit, use)
		if _, isLocal := errors.AsType[*fs.PathError](err); err == nil || isLocal {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		_, final := errors.AsType[finalError](err)
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		if final || untrusted || attempt == attempts {
			return problem.Errorf("cannot download %s (%w)", r.describe(name), err).
				WithRemedy("check kubernetes.version and the network, set %s to a mirror, or choose another kubernetes.source", mirrorVariable)
		}
		if !backoff.Sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}

func (r release) getOnce(ctx context.Context, name string, limit int64, use func(body io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.folder.JoinPath(name).String(), nil)
	if err != nil {
		return errors.Unwrap(err)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer response.Body.Close()

	tooLarge := finalError{fmt.Errorf("it is larger than the limit of %d bytes", limit)}
	switch status := response.StatusCode; {
	case status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		return fmt.Errorf("the server answers %s", response.Status)
	case status != http.StatusOK:
		return finalError{fmt.Errorf("the server answers %s", response.Status)}
	case response.ContentLength > limit:
		return tooLarge
	}
	err = use(http.MaxBytesReader(nil, response.Body, limit))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge
	}
	return err
}

// describe is a file's address without the parts that may be secret.
func (r release) describe(name string) string {
	address := r.folder.JoinPath(name)
	address.User, address.RawQuery = nil, ""
	return address.String()
}
