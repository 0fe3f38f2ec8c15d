package source

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/dial"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// URLKey is the kernel argument and the guestinfo key that give a join URL.
const URLKey = "imgbuild.join-url"

const (
	fetchTimeout = time.Minute
	maxRedirects = 5
)

var (
	kernelArgument = regexp.MustCompile(`(?:[^\s"]|"[^"]*")+`)
	errUnverified  = problem.New("plain http is accepted only with a CA pin", "use https, or build the image with --cluster")
	errRedirects   = problem.New("it redirects in a circle", "check the server")
)

// URLs gathers the join URLs of the kernel command line and those given, without repeats.
func URLs(root string, given ...string) []string {
	for _, argument := range kernelArgument.FindAllString(fileio.Text(root, "proc/cmdline"), -1) {
		key, value, _ := strings.Cut(strings.ReplaceAll(argument, `"`, ""), "=")
		if strings.ReplaceAll(key, "_", "-") == URLKey { // The kernel takes the two as one.
			given = append(given, value)
		}
	}
	var urls []string
	for _, address := range given {
		address = strings.TrimSpace(address)
		if address != "" && !slices.Contains(urls, address) {
			urls = append(urls, address)
		}
	}
	return urls
}

// watchURL fetches until it has a credential, and again whenever that one is refused.
func (w *Watcher) watchURL(ctx context.Context, index int, address string) {
	source := "join URL"
	if len(w.options.URLs) > 1 {
		source = fmt.Sprintf("join URL %d", index+1)
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		w.publish(source, nil, problem.New("it is malformed", "write it as https://HOST/PATH"))
		return
	}
	// The user, the path and the query may each be the secret.
	source += fmt.Sprintf(" (%s://%s)", parsed.Scheme, parsed.Host)
	refetch := make(chan struct{}, 1)
	delay := backoff.Default()
	for {
		credential, err := fetch(ctx, parsed, w.options.Pinned)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			w.publish(source, nil, err)
		} else {
			w.publish(source, &Offer{Kind: URL, Credential: credential, refetch: refetch}, nil)
			select {
			case <-refetch:
			case <-ctx.Done():
			}
		}
		if !delay.Wait(ctx) {
			return
		}
	}
}

func fetch(ctx context.Context, address *url.URL, pinned bool) (*joinfile.Credential, error) {
	if address.Scheme != "https" && !pinned {
		return nil, errUnverified
	}
	client := &http.Client{
		Timeout: fetchTimeout,
		Transport: &http.Transport{
			DialContext: dial.Within(fetchTimeout),
			Proxy:       http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
			// A pin checks the content, so then it does not matter who serves it.
			TLSClientConfig: &tls.Config{InsecureSkipVerify: pinned},
		},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			next.Header.Del("Referer")
			if next.URL.Scheme != "https" && !pinned {
				return errUnverified
			}
			if len(earlier) > maxRedirects {
				return errRedirects
			}
			return nil
		},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, problem.New("it is malformed", "write it as https://HOST/PATH")
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, fetchFailure(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, problem.Errorf("the server answers %d %s", response.StatusCode, http.StatusText(response.StatusCode)).WithRemedy("check the URL")
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, detect.MaxSize+1))
	if err != nil {
		return nil, fetchFailure(err)
	}
	return parseCredential(data, nil)
}

var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

func fetchFailure(err error) error {
	var unverified *tls.CertificateVerificationError
	switch {
	case errors.Is(err, errUnverified):
		return fmt.Errorf("it redirects to http, and %w", errUnverified)
	case errors.Is(err, errRedirects):
		return errRedirects
	}
	failure := problem.Of(kubeapi.NetworkProblem(err))
	if errors.As(err, &unverified) {
		return failure.WithRemedy("%s, or build the image with --cluster, whose CA pin allows any server", failure.Remedy)
	}
	// net/http quotes what it cannot parse, such as the target of a redirect.
	return problem.New(quoted.ReplaceAllString(failure.Cause, "..."), failure.Remedy)
}
