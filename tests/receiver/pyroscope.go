package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"connectrpc.com/connect"
	pprof "github.com/grafana/pyroscope/api/gen/proto/go/google/v1"
	pushv1 "github.com/grafana/pyroscope/api/gen/proto/go/push/v1"
)

type pusher struct{ *backend }

func (p pusher) Push(_ context.Context, r *connect.Request[pushv1.PushRequest]) (*connect.Response[pushv1.PushResponse], error) {
	for _, series := range r.Msg.Series {
		labels := map[string]string{}
		for _, label := range series.Labels {
			labels[label.Name] = label.Value
		}
		for _, sample := range series.Samples {
			raw, err := gunzip(bytes.NewReader(sample.RawProfile))
			message := &pprof.Profile{}
			if err == nil {
				err = message.UnmarshalVT(raw)
			}
			if err != nil {
				return nil, connect.NewError(connect.CodeInvalidArgument, err)
			}
			p.store(fromPprof(message, sample.ID, labels))
		}
	}
	return connect.NewResponse(&pushv1.PushResponse{}), nil
}

// fromPprof relies on IDs that count from 1, as profilerd promises.
func fromPprof(message *pprof.Profile, id string, labels map[string]string) profile {
	text := message.StringTable
	kind, period := message.SampleType[len(message.SampleType)-1], message.PeriodType
	decoded := profile{
		Protocol: "pyroscope", ID: id, Labels: labels, Period: message.Period, Stacks: map[string]int64{},
		Type: fmt.Sprintf("%s/%s %s/%s", text[kind.Type], text[kind.Unit], text[period.Type], text[period.Unit]),
	}
	for _, mapping := range message.Mapping {
		decoded.BuildIDs = append(decoded.BuildIDs, text[mapping.BuildId])
	}
	for _, sample := range message.Sample {
		var names []string
		for _, location := range sample.LocationId {
			for _, line := range message.Location[location-1].Line {
				names = append(names, text[message.Function[line.FunctionId-1].Name])
			}
		}
		for _, label := range sample.Label {
			if text[label.Key] == "comm" {
				names = append(names, text[label.Str])
			}
		}
		decoded.add(names, sample.Value[0])
	}
	return decoded
}

func (p *profile) add(leafFirst []string, samples int64) {
	slices.Reverse(leafFirst)
	p.Stacks[strings.Join(leafFirst, ";")] += samples
}

func gunzip(packed io.Reader) ([]byte, error) {
	reader, err := gzip.NewReader(packed)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}
