package kubelet

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/sys/dial"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/scrub"
)

const healthTimeout = 5 * time.Second

// CheckHealth asks the kubelet's health port, wherever the drop-ins have put it. One that
// they have switched off passes.
func CheckHealth(ctx context.Context, root string) error {
	config := struct {
		Address string `yaml:"healthzBindAddress"`
		Port    int    `yaml:"healthzPort"`
	}{"127.0.0.1", 10248}
	dropIns, _ := filepath.Glob(filepath.Join(root, dropInDir, "*.conf"))
	for _, path := range dropIns {
		_ = yaml.Unmarshal([]byte(fileio.Text(path)), &config) // The kubelet is the judge of these.
	}
	if config.Port == 0 {
		return nil
	}
	address := net.JoinHostPort(config.Address, strconv.Itoa(config.Port))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/healthz", nil)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: healthTimeout, Transport: &http.Transport{DialContext: dial.Within(healthTimeout), DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("its health port %s does not answer", address)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("its health port %s answers %s", address, response.Status)
	}
	return nil
}

var (
	// klogHeader is the severity, the time, the process and the source line.
	klogHeader = regexp.MustCompile(`^[EF]\d{4} [^\]]*\] `)
	lastWords  = regexp.MustCompile(`^F\d{4} |^panic: |^Error: |"command failed"|"Failed to start `)
)

// LastError picks from the kubelet's log the line with which it last exited, or else its
// last error, without secrets. A healthy kubelet logs errors too.
func LastError(log string) string {
	var fatal, other string
	for line := range strings.Lines(log) {
		if lastWords.MatchString(line) {
			fatal = line
		} else if klogHeader.MatchString(line) {
			other = line
		}
	}
	fatal = cmp.Or(fatal, other)
	// It often repeats the whole config after the cause.
	fatal, _, _ = strings.Cut(klogHeader.ReplaceAllString(fatal, ""), ", path: &")
	return fmt.Sprintf("%.450s", bytes.TrimSpace(scrub.Scrubber{}.Scrub([]byte(fatal))))
}
