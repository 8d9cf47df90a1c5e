{ Strings, the heap and exceptions. Judging adds faults that arrive as signals, threads and a backtrace. }
{$mode objfpc}{$H+}
uses cthreads, Classes, SysUtils;

type
  TSorter = class(TThread)
    First: string;
    procedure Execute; override;
  end;

function Sorted(Count: Integer): string;
var Words: TStringList; I: Integer;
begin
  Words := TStringList.Create;
  try
    for I := 1 to Count do Words.Add(Format('%x %.2f', [I * 7919 mod 5003, I / 7]));
    Words.Sort;
    Result := Words[Count div 2];
  finally
    Words.Free;
  end;
end;

procedure TSorter.Execute;
begin
  First := Sorted(7000);
end;

procedure FailAt(Depth: Integer; Place: PInteger);
begin
  if Depth > 0 then FailAt(Depth - 1, Place) else WriteLn(StrToInt(IntToStr(100 div Place^) + 'x'));
end;

procedure Failure(Number: PInteger);
begin
  try
    FailAt(3, Number);
  except
    on Error: Exception do begin
      WriteLn(Error.ClassName, ': ', Error.Message, ' ', ExceptFrameCount);
      if ParamStr(1) = 'judge' then DumpExceptionBackTrace(Output);
    end;
  end;
end;

var Number: Integer = 1; Sorter: TSorter;
begin
  WriteLn(Sorted(20000));
  Failure(@Number);
  if ParamStr(1) <> 'judge' then Exit;
  Number := 0;
  Failure(@Number);
  Failure(nil);
  Sorter := TSorter.Create(False);
  Sorter.WaitFor;
  WriteLn(Sorter.First);
end.
