package controlplane

import (
	"context"
	"slices"
	"sync"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/memberapi"
)

// surveyTimeout allows for a connection, a handshake and a Status from a busy machine.
const surveyTimeout = 10 * time.Second

// survey is the answers of other control planes, and where each came from.
type survey struct {
	hosts   []string
	answers []memberapi.Status
}

func (v survey) has(name string) bool {
	return slices.ContainsFunc(v.answers, func(answer memberapi.Status) bool { return answer.Name == name })
}

// peers asks the other control planes.
type peers struct {
	*store
	client memberPortClient
}

// ask takes each answer for that of the name in it, so a machine at another's address does not
// speak for that one. Only a holder of the CA key can answer at all.
func (p *peers) ask(ctx context.Context, hosts []string) survey {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	answers := make([]memberapi.Status, len(hosts))
	var group sync.WaitGroup
	for i, host := range hosts {
		group.Go(func() {
			if answer, err := p.client.Status(ctx, host); err == nil {
				answers[i] = answer
			}
		})
	}
	group.Wait()

	var result survey
	for i, answer := range answers {
		// The endpoint may lead back here. A namesake matters only if it has data that this one has not.
		isSelf := answer.Name == p.name && (p.record.HeldData || !answer.HeldData)
		if answer.Name != "" && !isSelf && !result.has(answer.Name) {
			result.hosts, result.answers = append(result.hosts, hosts[i]), append(result.answers, answer)
		}
	}
	return result
}

func (p *peers) specOf(ctx context.Context, host string) (clusterspec.Spec, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	return p.client.Spec(ctx, host)
}
